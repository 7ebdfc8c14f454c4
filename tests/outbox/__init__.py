import errno
import os
from unittest import mock


def make_read_only(monkeypatch):
    """Refuse every change to files. File modes would not stop root."""

    def open_to_read(path, flags, *args, real=os.open, **options):
        if flags & (os.O_WRONLY | os.O_RDWR):
            raise OSError(errno.EROFS, "Read-only file system")
        return real(path, flags, *args, **options)

    monkeypatch.setattr(os, "open", open_to_read)
    refuse = mock.Mock(side_effect=OSError(errno.EROFS, "Read-only file system"))
    monkeypatch.setattr(os, "unlink", refuse)
    monkeypatch.setattr("minionkit._files.replace._replace", refuse)
