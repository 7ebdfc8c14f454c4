"""A mapping from a file knows the lines of its keys."""

from minionkit.jobs import parse_schedule


class FromFile(dict):
    def __init__(self, entries, first_line=1):
        super().__init__(entries)
        self.lines = {key: line for line, key in enumerate(entries, first_line)}


def test_a_problem_has_the_line_of_its_key_or_else_of_its_job():
    spec = FromFile({"minutes": 5, "splay": "soon"}, first_line=10)
    problems = parse_schedule(FromFile({"splay": "soon", "job": spec})).problems
    assert [(each.code, each.line) for each in problems] == [
        ("bad-splay", 1),
        ("bad-splay", 11),
        ("no-function", 2),
    ]
