"""State modules. Salt loads them by path, and adds its dunder variables."""
