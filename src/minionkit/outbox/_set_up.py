"""Creates an outbox's folder, from a format 1 file if there is one."""

import os
import shutil

from minionkit import _files
from minionkit._log import Log
from minionkit._messages import printable
from minionkit.outbox import _version1
from minionkit.outbox._errors import OutboxError
from minionkit.outbox._folder import ID, MESSAGES, Folder

log = Log("minionkit.outbox")


def set_up(folder: Folder) -> None:
    """Make sure that the folder is there. After a kill at any point, the next call finishes it."""
    if os.path.isdir(folder.messages):
        return
    path, parent, staging = folder.path, os.path.dirname(folder.path), f"{folder.path}.migrating"
    _files.make_folder(parent)
    with folder.locked():
        if os.path.isfile(path):
            _migrate(folder, staging)
        if os.path.isdir(staging) and not os.path.exists(path):
            os.rename(staging, path)
            _files.sync_folder(parent)
        names = os.listdir(path) if os.path.exists(path) else []
        if MESSAGES not in names and not all(name.endswith(".damaged") for name in names):
            advice = "give it a folder of its own, or upgrade minionkit if that wrote them"
            raise OutboxError(f"{folder.name} holds unknown files; {advice}")
        folder.create(path)


def _migrate(folder: Folder, staging: str) -> None:
    """Copy the messages of a format 1 file to `staging`, and only then remove the file."""
    path = folder.path
    if not _version1.is_outbox(path):
        advice = "give the outbox a path of its own"
        raise OutboxError(f"{folder.name} is another kind of file, or is damaged; {advice}")
    _version1.restore_first_page(path)
    shutil.rmtree(staging, ignore_errors=True)
    left = _version1.ids(path)
    try:
        for message_id in sorted(filter(ID.fullmatch, left)):
            if data := _version1.intact(path, message_id):
                folder.create(staging)  # not before: a drained file needs no room
                folder.write(f"{staging}/{MESSAGES}", message_id, data)
                left.remove(message_id)
    except OSError:
        shutil.rmtree(staging, ignore_errors=True)
        raise
    if left:
        _files.rename(path, kept := f"{path}.damaged")
        log.error("damaged messages will not be delivered; they are in %s", printable(kept))
    else:
        os.unlink(path)
    _files.discard(f"{path}-journal")
