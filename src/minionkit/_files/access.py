"""Carries a file's owner, mode and extended attributes over to the file that replaces it.

On Windows a file takes its access list from its folder, so there is nothing to do.
"""

import errno
import os
import stat
import sys
from pathlib import Path

AnyPath = str | Path

_ACL = "system.posix_acl_access"
_CHECKSUMS = ("security.ima", "security.evm")  # of the old content; the kernel makes new ones
_REFUSED = (errno.EPERM, errno.EACCES, errno.EINVAL, errno.ENOTSUP)


def copy_access(like: AnyPath, descriptor: int) -> list[str]:
    """Make an open file like `like`, if that exists, and return what could not be copied."""
    lost: list[str] = []
    if sys.platform != "win32":
        try:
            model = os.stat(like)
        except FileNotFoundError:
            return lost
        lost += _copy_owner(model, descriptor)
        if sys.platform == "linux":
            lost += _copy_attributes(like, descriptor)
        mode = stat.S_IMODE(model.st_mode)
        if "group" in lost or f"attribute {_ACL}" in lost:
            # The group bits would apply to other people, so give them only what everyone has.
            mode &= ~0o070 | mode << 3
        os.fchmod(descriptor, mode)
        if model.st_nlink > 1:
            lost.append("other hard links")
    return lost


def restrict(path: str, model: os.stat_result) -> bool:
    """Take from a file's group and others each right that `model` lacks. Tell if there was any."""
    excess = 0
    if sys.platform != "win32":
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            status, others = os.fstat(descriptor), model.st_mode & 0o007
            group = model.st_mode & 0o070 if status.st_gid == model.st_gid else others << 3
            if excess := status.st_mode & 0o077 & ~(group | others):
                os.fchmod(descriptor, stat.S_IMODE(status.st_mode) & ~excess)
        finally:
            os.close(descriptor)
    return bool(excess)


if sys.platform != "win32":

    def _copy_owner(model: os.stat_result, descriptor: int) -> list[str]:
        mine, lost = os.fstat(descriptor), []
        for what, differs, ids in (
            ("owner", mine.st_uid != model.st_uid, (model.st_uid, -1)),
            ("group", mine.st_gid != model.st_gid, (-1, model.st_gid)),
        ):
            try:
                if differs:
                    os.fchown(descriptor, *ids)
            except PermissionError as error:
                if what == "owner" or (model.st_mode >> 3 ^ model.st_mode) & 0o7:
                    reason = "Only root could keep the file's owner and group"
                    raise PermissionError(error.errno, reason) from error
                lost.append(what)  # the group has no rights of its own
            except OSError as error:
                if error.errno != errno.EINVAL:
                    raise
                lost.append(what)  # a rootless container has no id for it
        return lost


if sys.platform == "linux":

    def _copy_attributes(like: AnyPath, descriptor: int) -> list[str]:
        lost: list[str] = []
        inherited = _attribute_names(descriptor)
        if _ACL in inherited:  # from the folder
            os.removexattr(descriptor, _ACL)
        # The ACL goes last, since it may take away the right to set the others.
        for name in sorted(_attribute_names(like), key=_ACL.__eq__):
            try:
                value = os.getxattr(like, name)
                # A policy may forbid setting a label, even the one that the file has.
                if name == _ACL or name not in inherited or os.getxattr(descriptor, name) != value:
                    os.setxattr(descriptor, name, value)
            except OSError as error:
                if error.errno not in _REFUSED:
                    raise
                lost.append(f"attribute {name}")
        return lost

    def _attribute_names(file: AnyPath | int) -> list[str]:
        try:
            return [name for name in os.listxattr(file) if name not in _CHECKSUMS]
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
            return []
