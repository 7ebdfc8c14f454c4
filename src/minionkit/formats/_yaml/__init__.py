"""Reads YAML or JSON into data with line numbers. It knows nothing of jobs."""
