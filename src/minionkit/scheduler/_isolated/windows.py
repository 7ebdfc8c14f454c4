"""Isolated runs on Windows, where a job object holds the process tree."""

# ruff: noqa: E402
import sys

assert sys.platform == "win32"  # so that mypy skips this file elsewhere

import ctypes
import msvcrt
import os
import subprocess
import threading
from ctypes import wintypes

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE

_EXTENDED_LIMIT_INFORMATION = 9
_LIMIT_PROCESS_MEMORY = 0x100
_LIMIT_DIE_ON_UNHANDLED_EXCEPTION = 0x400  # a crash must not wait in a dialog box
_LIMIT_KILL_ON_JOB_CLOSE = 0x2000
_PROCESS_TERMINATE_AND_SET_QUOTA = 0x101


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION. Its padding is right for 32 and 64 bits."""

    _fields_ = (
        ("time_limits", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("active_processes", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", wintypes.DWORD * 2),
        ("io_counters", ctypes.c_uint64 * 6),
        ("process_memory", ctypes.c_size_t),
        ("job_memory_and_peaks", ctypes.c_size_t * 3),
    )


def start(
    arguments: list[str], pipe: int, low_priority: bool
) -> "tuple[subprocess.Popen[bytes], int]":
    """Start the interpreter. Returns it, and the handle by which it knows `pipe`."""
    handle = msvcrt.get_osfhandle(pipe)
    os.set_handle_inheritable(handle, True)
    # A venv's python.exe only launches the real one, which could start outside the job object.
    python = getattr(sys, "_base_executable", sys.executable)
    venv = {"__PYVENV_LAUNCHER__": sys.executable} if python != sys.executable else {}
    priority = subprocess.BELOW_NORMAL_PRIORITY_CLASS if low_priority else 0
    process = subprocess.Popen(
        [python, *arguments],
        bufsize=0,
        stdin=subprocess.PIPE,
        env={**os.environ, **venv},
        startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]}),
        creationflags=subprocess.CREATE_NEW_PROCESS_GROUP | priority,  # the first hides Ctrl-C
    )
    return process, handle


class JobObject:
    """A set of processes, which Windows kills when this is closed or the agent dies."""

    def __init__(self, max_memory: int | None) -> None:
        self._handle = wintypes.HANDLE(_checked(_kernel.CreateJobObjectW(None, None)))
        self._timer: threading.Timer | None = None
        self._limits = _Limits(flags=_LIMIT_KILL_ON_JOB_CLOSE | _LIMIT_DIE_ON_UNHANDLED_EXCEPTION)
        if max_memory:
            self._limits.flags |= _LIMIT_PROCESS_MEMORY
            self._limits.process_memory = max_memory

    def __enter__(self) -> "JobObject":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer.join()
        _kernel.CloseHandle(self._handle)

    def add(self, pid: int) -> None:
        limits = _EXTENDED_LIMIT_INFORMATION, ctypes.byref(self._limits), ctypes.sizeof(_Limits)
        _checked(_kernel.SetInformationJobObject(self._handle, *limits))
        access = _PROCESS_TERMINATE_AND_SET_QUOTA
        process = wintypes.HANDLE(_checked(_kernel.OpenProcess(access, False, pid)))
        try:
            _checked(_kernel.AssignProcessToJobObject(self._handle, process))
        finally:
            _kernel.CloseHandle(process)

    def terminate_after(self, seconds: float) -> None:
        timer = threading.Timer(seconds, _kernel.TerminateJobObject, (self._handle, 1))
        timer.daemon = True
        timer.start()
        self._timer = timer


def _checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result
