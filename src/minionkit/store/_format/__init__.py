"""The text format of the store's file."""
