"""Shows users' text safely in messages."""


def printable(text: str) -> str:
    """Escape control and invisible characters, so that `text` is safe on a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quoted(value: object, *, limit: int = 80) -> str:
    """Show a value in a message: short and printable. A container shows only its type."""
    if isinstance(value, str):
        return "'" + printable(value[:limit]) + ("...'" if len(value) > limit else "'")
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge number"
    if value is None or isinstance(value, int | float):
        return repr(value)
    if isinstance(value, dict | list):  # whatever subclass a file was read into
        return "a mapping" if isinstance(value, dict) else "a list"
    return f"a {type(value).__name__}"
