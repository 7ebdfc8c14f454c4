"""`nox` runs lint, types and tests. `nox -l` lists the other sessions."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import nox

ROOT = Path(__file__).parent.resolve()
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
TEST_TOOLS = nox.project.dependency_groups(PROJECT, "tests")
EXAMPLE_NEEDS = nox.project.dependency_groups(PROJECT, "examples")
NEEDS = PROJECT["project"]["dependencies"] + PROJECT["project"]["optional-dependencies"]["etcd"]
FLOORS = [need.replace(">=", "==") for need in NEEDS]

nox.options.sessions = ["lint", "types", "tests"]
nox.options.error_on_missing_interpreters = True


def run_tests(session: nox.Session, *needs: str, options: Sequence[str] = ()) -> None:
    session.install("-q", *needs, *TEST_TOOLS)
    session.run("pytest", "-q", *options, *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Check all code with ruff."""
    session.install("-q", "ruff")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session: nox.Session) -> None:
    """Check the source with mypy --strict."""
    session.install("-q", ".[etcd]", *nox.project.dependency_groups(PROJECT, "types"))
    session.run("mypy", "--strict", "src")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests that need nothing but Python."""
    in_parallel = ["--numprocesses=3", "--dist=worksteal"]
    run_tests(session, "-e.", "pytest-xdist", *EXAMPLE_NEEDS, options=in_parallel)


@nox.session
def slow(session: nox.Session) -> None:
    """Run the examples as real processes, and the longest simulation."""
    run_tests(session, "-e.", *EXAMPLE_NEEDS, options=["-m", "slow"])


@nox.session(python="3.10")
def oldest(session: nox.Session) -> None:
    """Run the tests on the oldest Python, with each dependency at its floor."""
    run_tests(session, "-e.", *FLOORS, *EXAMPLE_NEEDS)


@nox.session(python="3.15")
def newest(session: nox.Session) -> None:
    """Run the tests on a recent Python, with the newest releases."""
    run_tests(session, "-e.[etcd]", *EXAMPLE_NEEDS)


@nox.session
def salt(session: nox.Session) -> None:
    """Test against real Salt daemons. Needs root, unshare, ip and nft."""
    run_tests(session, "-e.", "salt==3008.4", options=["-m", "salt"])


@nox.session(python="3.10")
def salt3006(session: nox.Session) -> None:
    """Test the extension on Salt's long-term release, with an old psutil. Needs cc too."""
    quick = "not only_the_minion and not working_link"  # leaves out the slow failures of DNS
    options = ["-m", "salt", "-k", quick, "tests/saltext"]
    run_tests(session, "-e.", "salt==3006.29", "psutil==5.8.0", options=options)


@nox.session
def servers(session: nox.Session) -> None:
    """Test against real dnsmasq and etcd, which must be installed."""
    run_tests(session, "-e.[etcd]", options=["-m", "servers"])


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual and the API reference in build/site, and check that nothing is missing."""
    session.install("-q", "-e.[etcd]", *nox.project.dependency_groups(PROJECT, "docs", "tests"))
    session.run("python", "docs/site/pages.py")
    session.run("zensical", "build", "--strict", "--clean")
    session.run("pytest", "-q", "-m", "site", "tests/test_docs.py")


@nox.session
def package(session: nox.Session) -> None:
    """Build the wheel and sdist; use the wheel, and the last commit, outside the checkout."""
    session.install("-q", "build")
    with tempfile.TemporaryDirectory() as folder, session.chdir(folder):
        session.run("python", "-m", "build", "--outdir", "dist", ROOT, silent=True)
        shutil.copytree(ROOT / "examples", "examples")
        for source in (*Path("dist").glob("*.whl"), f"git+{ROOT.as_uri()}"):
            session.install("-q", str(source))
            session.run("minionkit", "check", "--strict", "examples/before-failover.conf")
            session.run("python", "examples/demo.py")
            session.run("python", "-m", "pip", "uninstall", "-qy", "minionkit")


@nox.session
def windows(session: nox.Session) -> None:
    """Run the tests on Windows CPython under Wine. Needs wine and micromamba."""
    work = Path(session.create_tmp()).resolve()
    python = work / "python"
    if not python.exists():
        create = ["create", "-qy", "-p", python, "--platform", "win-64", "-c", "conda-forge"]
        session.run("micromamba", *create, "python=3.11", external=True, silent=True)
    # pip judges markers by this machine, so the needs of Windows are named.
    session.install(
        *("-q", "--upgrade", "--target", str(python / "Lib" / "site-packages")),
        *("--platform", "win_amd64", "--python-version", "3.11", "--only-binary", ":all:"),
        *(".", "colorama", *TEST_TOOLS),
    )
    wine = {
        "WINEPREFIX": str(work / "prefix"),
        "WINEDEBUG": "-all",
        # Wine's own C runtime loses the errno of a failed lock.
        "WINEDLLOVERRIDES": "mscoree,mshtml=;ucrtbase=n,b",
    }
    # Python under Wine needs its standard streams to be pipes.
    piped = ["bash", "-o", "pipefail", "-c", ': | "$@" 2>&1 | cat', "bash"]
    pytest = ["wine", python / "python.exe", "-m", "pytest", "-q", *session.posargs]
    session.run(*piped, *pytest, env=wine, external=True)


@nox.session
def bench(session: nox.Session) -> None:
    """Measure minionkit beside its peers, and rewrite docs/performance.md."""
    session.install("-q", ".[etcd]", "salt", "APScheduler<4", "SQLAlchemy")
    session.run("python", "-m", "benchmarks", *session.posargs)
