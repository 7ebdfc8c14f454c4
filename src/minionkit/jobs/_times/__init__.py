"""Triggers, windows and time zones. These know nothing of specs or jobs."""
