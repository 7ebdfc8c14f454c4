import errno
import os


def make_read_only(monkeypatch):
    """Refuse to open anything for writing. File modes would not stop root."""

    def open_to_read(path, flags, *args, real=os.open, **options):
        if flags & (os.O_WRONLY | os.O_RDWR):
            raise OSError(errno.EROFS, "Read-only file system")
        return real(path, flags, *args, **options)

    monkeypatch.setattr(os, "open", open_to_read)
