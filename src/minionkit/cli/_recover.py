"""`minionkit recover`: puts a store's last good copy in place of its damaged file."""

from argparse import Namespace

from minionkit.cli._console import Console, counted
from minionkit.cli._inputs import is_missing
from minionkit.cli._salt_minion import refuse_if_running
from minionkit.store import ScheduleStore


def run(options: Namespace, out: Console, err: Console) -> bool:
    """Restore the file if it is damaged. Failure raises, and changes nothing."""
    path = options.file
    refuse_if_running(path, ["schedule.save"])
    store = ScheduleStore(path)
    is_missing(store, path, may_create=False)
    recovery = store.recover(force=options.force)
    jobs = len(store.read().jobs)
    if options.json:
        outcome = {"restored": recovery.restored, "lost": recovery.lost, "kept": recovery.kept}
        out.json({"ok": True, "file": path, **outcome, "jobs": jobs})
    else:
        out.line(str(recovery))
        out.line(f"It holds {counted(jobs, 'valid job')}.")
    return True
