"""Checks a spec, and reads it into the fields of a job."""
