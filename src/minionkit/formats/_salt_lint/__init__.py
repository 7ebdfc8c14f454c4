"""Finds what Salt would refuse in a schedule, or run differently."""
