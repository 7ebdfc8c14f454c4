"""Outputters. Salt loads them by path."""
