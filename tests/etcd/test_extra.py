"""Without the extra, only minionkit.etcd is missing, and it says what to install."""

import subprocess
import sys

from tests import ROOT


def without_extra(code):
    code = f"import sys; sys.modules.update(certifi=None, urllib3=None)\n{code}"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)


def test_importing_gives_the_install_hint():
    result = without_extra(
        "import minionkit.store, minionkit.scheduler, minionkit.presence\n"
        "try: import minionkit.etcd\n"
        "except ImportError as error: print(isinstance(error, minionkit.MinionkitError), error)"
    )
    assert result.stdout.startswith("True ")
    assert "pip install 'minionkit[etcd]'" in result.stdout


def test_the_example_gives_it_without_a_traceback():
    result = without_extra("import runpy; runpy.run_path('examples/standby_pair.py')")
    assert result.returncode == 1
    assert "minionkit[etcd]" in result.stderr
    assert "Traceback" not in result.stderr
