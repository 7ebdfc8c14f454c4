"""The state file: each job's progress and its history, in one SQLite database.

journal.py      when to write, and what to do about a faulty file
state_file.py   reading either format, creating the file, and setting it aside
database.py     the tables (format 2)
version1.py     the JSON file of release 0.1, which is migrated
connections.py  a fixed number of open databases for the whole process
process.py      whether the process that last wrote is alive
"""
