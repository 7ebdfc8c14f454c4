"""`minionkit recover`: puts a store's last good copy in place of its damaged file."""

import os
from argparse import Namespace

from minionkit.cli._console import Console, counted
from minionkit.cli._inputs import STDIN
from minionkit.cli._salt_minion import refuse_if_running
from minionkit.errors import UsageError
from minionkit.store import ScheduleStore, StoreError


def run(options: Namespace, out: Console, err: Console) -> bool:
    """Restore the file if it is damaged. Failure raises, and changes nothing."""
    path = options.file
    if path == STDIN:
        raise UsageError("recover works on a file in place, so it cannot take standard input")
    refuse_if_running(path, ["schedule.save"])
    store = ScheduleStore(path)
    recovery = store.recover()
    # To a store a missing file is an empty schedule, but here it is a mistyped path.
    if not os.path.isfile(path):
        raise StoreError(f"{path} is not a file, and no good copy stands beside it; check the path")
    jobs = len(store.read().jobs)
    if options.json:
        outcome = {"restored": recovery.restored, "kept": recovery.kept, "jobs": jobs}
        out.json({"ok": True, "file": path, **outcome})
    else:
        out.line(str(recovery))
        out.line(f"It holds {counted(jobs, 'valid job')}.")
    return True
