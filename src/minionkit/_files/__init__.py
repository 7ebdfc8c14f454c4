"""Locking and durable replacement of files, on POSIX and Windows. Failures are OSError."""

from minionkit._files.access import restrict as restrict
from minionkit._files.lock import locked as locked
from minionkit._files.replace import add_file as add_file
from minionkit._files.replace import delete as delete
from minionkit._files.replace import discard as discard
from minionkit._files.replace import make_folder as make_folder
from minionkit._files.replace import read_file as read_file
from minionkit._files.replace import rename as rename
from minionkit._files.replace import resolve as resolve
from minionkit._files.replace import sync_folder as sync_folder
from minionkit._files.replace import write_files as write_files
