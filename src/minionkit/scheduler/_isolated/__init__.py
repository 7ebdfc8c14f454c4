"""Running a function in a process of its own.

`wrapper` is the public call, `pickling` says how a function and its data travel, `process` starts
and ends the process, and `child` is the program that runs in it.
"""
