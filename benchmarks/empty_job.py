"""A job's module that imports nothing."""


def run():
    return "done"
