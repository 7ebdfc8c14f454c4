"""The error for one value that cannot be used."""

from functools import partial

from minionkit.errors import UsageError


class BadValue(UsageError):
    """A refused value: a stable `code`, the cause, a `hint`, and the corrected value if plain."""

    def __init__(self, code: str, message: str, hint: str, *, fix: object = None) -> None:
        super().__init__(f"{message}; {hint}")
        self.code = code
        self.message = message
        self.hint = hint
        self.fix = fix

    def __reduce__(self) -> tuple[object, ...]:
        return partial(type(self), fix=self.fix), (self.code, self.message, self.hint)
