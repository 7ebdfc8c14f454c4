"""The one table of problem codes. docs/problems.md gives their meanings.

Tests check every problem that they produce, and the manual, against it.
"""

_OF_JOBS = """
    not-a-job bad-name reserved-name bad-key conflicting-keys no-function function-has-arguments
    bad-function unknown-function bad-arguments not-a-list not-a-mapping unstorable-data
    data-too-large data-too-deep no-trigger conflicting-triggers bad-interval bad-cron
    cron-never-fires cron-as-time bad-time bad-time-format ambiguous-date ambiguous-time
    ambiguous-timezone unknown-timezone bad-window never-runs bad-splay bad-timeout bad-duration
    bad-flag bad-count bad-text unknown-key unused-key unusual-function unusual-name
    control-character cron-trap no-skip-range window-excludes-day misspelt-key retries-never-run
"""
_OF_FILES = """
    unreadable bad-encoding bad-yaml needs-quotes bad-escape bad-indent bad-alias bad-tag
    duplicate-key unrendered-jinja too-large too-deep no-schedule outside-schedule bad-state
    duplicate-job extends-elsewhere several-minions other-sources includes-elsewhere
"""
_OF_THE_STORE = """
    wrong-source other-source shadowed nothing-removed disabled-by-source unused-setting
    original-kept misplaced-job file-deleted sources-dropped jobs-dropped pauses-dropped
    property-lost not-stored
    damaged-store
"""
_OF_SALT = """
    salt-last-filter-wins salt-window salt-start-run salt-unquoted-time salt-time
    salt-daylight-saving salt-cron salt-fraction salt-splay salt-explicit salt-extra-run
    salt-ignored-key salt-unlisted-key salt-spelling salt-hidden-effect salt-setting salt-extension
    salt-function salt-arguments salt-loop-interval salt-state salt-file undefined-job
"""

PROBLEM_CODES = frozenset((_OF_JOBS + _OF_FILES + _OF_THE_STORE + _OF_SALT).split())
"""Every value that the `code` of a Problem or a FormatError can have."""
