"""The state file: each job's progress and its history, in one SQLite database.

journal.py      when to write, and what to do about a faulty file
state_file.py   reading any format, keeping the file open, creating it, and setting it aside
database.py     the tables (formats 2 and 3)
version1.py     the JSON file of release 0.1, which is migrated
folder.py       the lock file that shows a process to be alive, and space for a full disk
"""
