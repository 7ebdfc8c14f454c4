"""YAML and JSON as Salt reads them, but within limits and with the line of each key.

It knows nothing of jobs. The loaded data shares whatever an alias repeats, so copy it before you
change it.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import yaml

from minionkit._messages import quoted

MAX_BYTES = 64 * 2**20
MAX_VALUES = 2_000_000
MAX_NESTING = 100
_MAX_DIGITS = 1000  # Python itself refuses to convert more than 4,300
_TAG = "tag:yaml.org,2002:"
_MERGE = object()  # an unquoted <<
_JSON_TOKEN = re.compile(r'"[^"]*"|[\n,:\[{]')
_JSON_START = re.compile(r"[ \t\n]*(?=[{\[])")


class Map(dict[Any, Any]):
    """A mapping that knows the line of each key, and its anchor if an alias uses that."""

    __slots__ = ("anchor", "lines")

    def __init__(self, entries: Iterable[tuple[Any, Any, int | None]] = ()) -> None:
        self.lines: dict[Any, int | None] = {}
        self.anchor: str | None = None
        for key, value, line in entries:
            self[key], self.lines[key] = value, line


class Seq(list[Any]):
    """A list that knows the line of each item."""

    __slots__ = ("item_lines",)
    item_lines: list[int]


class Sexagesimal(str):
    """An unquoted 17:00. It is text here, and the number 1020 to Salt."""

    __slots__ = ()


class Unquoted(str):
    """Text that may lack quotes by mistake: it holds a brace, or is a key with a space in it."""

    __slots__ = ()


class Refusal(yaml.YAMLError):
    """The text is refused, though its syntax is sound. The message repeats no value from it."""

    def __init__(self, code: str, message: str, hint: str, line: int | None = None) -> None:
        super().__init__(code, message, hint, line)
        self.code, self.message, self.hint, self.line = code, message, hint, line


class Document(NamedTuple):
    """A text and its data. `salt_refuses` holds what we accept and Salt's loader does not."""

    value: Any
    text: str = ""
    is_json: bool = False
    salt_refuses: tuple[Refusal, ...] = ()


def entries(value: Any) -> Iterator[tuple[Any, Any, int | None]]:
    """Yield the key or index, the value and the line of each entry of any mapping or list."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield key, item, value.item_lines[key] if isinstance(value, Seq) else line_of(value, key)


def line_of(mapping: object, key: object) -> int | None:
    """Return the line of a key, or None if the key is missing or the mapping is from no file."""
    return mapping.lines.get(key) if isinstance(mapping, Map) else None


def plain(value: Any, sexagesimal: Callable[[Any], Any] = str.__str__) -> Any:
    """Copy loaded data into plain dicts, lists and text. `sexagesimal` converts each 17:00."""
    if isinstance(value, dict):
        return {plain(key): plain(item, sexagesimal) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item, sexagesimal) for item in value]
    if isinstance(value, Sexagesimal):
        return sexagesimal(value)
    return str.__str__(value) if isinstance(value, str) else value


def load(text: str, *, embedded: bool = False) -> Document:
    """Parse one document, or raise `yaml.YAMLError`. Valid JSON is read as JSON.

    Args:
        text: With plain line ends.
        embedded: Whether `text` is one of many in a file, so that aliases may only double it.
    """
    # YAML makes text of 1e3, and refuses JSON's tabs and the escapes that it gives an emoji.
    if _JSON_START.match(text) and (values := _load_json(text)):
        return Document(_join(values), text, is_json=True)
    # Aliases may add 1 MiB to any file, and more to a large one whose jobs share some defaults.
    alias_room = len(text) if embedded else min(max(2**20, 50 * len(text)), MAX_BYTES)
    loader = _Loader(text, alias_room)
    try:
        return Document(loader.only_document(), text, False, tuple(loader.salt_refuses.values()))
    except (ValueError, OverflowError):  # the parser without libyaml, on "\UFFFFFFFF"
        message = "a backslash escape or a directive holds a number that is out of range"
        raise Refusal("bad-escape", message, "use single quotes") from None


def too_large(message: str, line: int | None = None) -> Refusal:
    """Return the refusal of a text that passes a limit on size."""
    hint = "split the schedule, or move large arguments out of it"
    return Refusal("too-large", message, hint, line)


def too_deep(line: int | None) -> Refusal:
    """Return the refusal of nesting past the limit."""
    message = f"the nesting is deeper than the limit of {MAX_NESTING} levels"
    return Refusal("too-deep", message, "flatten the data", line)


def _check_limits(values: int, depth: int, line: int | None) -> None:
    if values > MAX_VALUES:
        raise too_large(f"the file passes the limit of {MAX_VALUES:,} keys and values", line)
    if depth > MAX_NESTING:
        raise too_deep(line)


def _digits(text: str, line: int | None = None) -> str:
    if len(text) > _MAX_DIGITS:
        message = f"a number is longer than the limit of {_MAX_DIGITS:,} digits"
        raise Refusal("too-large", message, "put it in quotes to make it text", line)
    return text


def _add(mapping: Map, key: Any, value: Any, line: int | None) -> None:
    if key in mapping:
        message = f"duplicate key {quoted(key)}, first given on line {mapping.lines[key]}"
        raise Refusal("duplicate-key", message, "rename or remove one of the two", line)
    mapping[key], mapping.lines[key] = value, line


class _Loader(yaml.composer.Composer, yaml.constructor.SafeConstructor, yaml.resolver.Resolver):
    """PyYAML's safe loader, changed to construct each node as soon as it is composed.

    A whole tree of nodes would take several times the memory of the data, and libyaml's own
    composer has no limits. So a node's children here are pairs of a finished value and its line.
    """

    def __init__(self, text: str, alias_room: int) -> None:
        for base in _Loader.__bases__:
            base.__init__(self)  # type: ignore[misc]
        parser: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)(plain(text))
        self.check_event, self.peek_event = parser.check_event, parser.peek_event
        self.get_event = parser.get_event
        self.salt_refuses: dict[tuple[str, int], Refusal] = {}
        self._alias_room = alias_room
        self._anchored: dict[str, tuple[Any, int, int, int]] = {}  # value, size, count and height
        self._size = 0  # roughly in characters, as if every alias were written out
        self._values = self._depth = self._deepest = 0

    def only_document(self) -> Any:
        """Return the one document that is not empty."""
        found, is_first = None, True
        while self.check_node():
            value, line = self.get_node()  # type: ignore[misc]
            if not is_first:
                self._tolerate("a second document starts here", "remove the extra '---'", line)
            if found is not None and value is not None:
                raise _second_document(line)
            found, is_first = found if value is None else value, False
        return found

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return self._alias(self.get_event().anchor, line), line
        is_scalar = isinstance(event, yaml.ScalarEvent)
        size, values, outer, deepest = self._size, self._values, self._depth, self._deepest
        self._values += 1
        self._size += 2 + (len(event.value) if is_scalar else 0)
        self._depth = self._deepest = outer + (not is_scalar)
        _check_limits(self._values, self._depth, line)
        node: Any = super().compose_node(parent, index)
        is_key = index is None and isinstance(parent, yaml.MappingNode)
        value = self._scalar(node, line, is_key) if is_scalar else self._container(node, line)
        if event.anchor:
            self.anchors.pop(event.anchor, None)
            extent = self._size - size, self._values - values, self._deepest - outer
            self._anchored[event.anchor] = value, *extent
        self._depth, self._deepest = outer, max(deepest, self._deepest)
        return value, line

    def _alias(self, anchor: str, line: int) -> Any:
        if anchor in self.anchors:  # it has begun, and not ended
            message = "an alias refers to a value that contains it"
            raise Refusal("bad-alias", message, "remove the alias", line)
        if anchor not in self._anchored:
            message = "an unquoted value starts with '*', so YAML reads it as an unknown alias"
            hint = "put the value in single quotes, or define the anchor above it"
            raise Refusal("bad-alias", message, hint, line)
        value, size, count, height = self._anchored[anchor]
        self._size += size
        self._alias_room -= size
        if self._alias_room < 0:
            message = "the aliases expand past the limit, to many times the size of the file"
            raise Refusal("too-large", message, "use fewer aliases inside other aliases", line)
        self._deepest = max(self._deepest, self._depth + height)
        self._values += count
        _check_limits(self._values, self._deepest, line)
        if isinstance(value, Map):
            value.anchor = anchor
        return "<<" if value is _MERGE else value

    def _scalar(self, node: yaml.ScalarNode, line: int, is_key: bool) -> Any:
        kind, text = node.tag.removeprefix(_TAG), node.value
        if kind == "merge" and is_key:
            return _MERGE
        if kind in ("merge", "value") and not is_key:
            self._tolerate("an unquoted '=' or '<<' stands alone", "put it in quotes", line)
        if kind in ("str", "python/unicode", "timestamp", "merge", "value"):
            return _text(text, node.style, line, is_key)
        if kind not in ("null", "bool", "int", "float", "binary"):
            raise _unknown_tag(line)
        if ":" in text:
            return Sexagesimal(text)
        if kind == "binary":
            node.value += "=="  # Salt accepts missing padding
        elif re.fullmatch("0[0-9_]+", _digits(text, line)) and kind == "int":
            node.value = text.lstrip("0_") or "0"  # Salt reads 010 as ten
        try:
            return self.yaml_constructors[node.tag](self, node)
        except (ValueError, LookupError, ArithmeticError, yaml.YAMLError):
            message = f"a value cannot be read as the {kind} that YAML takes it for"
            hint = "correct it, or put it in single quotes with no tag to make it text"
            raise Refusal("bad-yaml", message, hint, line) from None

    def _container(self, node: yaml.CollectionNode, line: int) -> Map | Seq:
        if node.tag not in (_TAG + "map", _TAG + "seq"):
            raise _unknown_tag(line)
        if isinstance(node, yaml.SequenceNode):
            items = Seq(item for item, _ in node.value)
            items.item_lines = [at for _, at in node.value]
            return items
        mapping, merged = Map(), []
        for (key, at), (value, _) in node.value:
            if isinstance(key, dict | list):
                message = "a mapping or a list stands where a key belongs"
                raise Refusal("bad-yaml", message, "if it is text, put it in single quotes", at)
            if key is _MERGE:
                merged += value if isinstance(value, list) else [value]
            else:
                _add(mapping, key, value, at)
        if merged:
            self._merge(mapping, merged, line)
        return mapping

    def _merge(self, mapping: Map, sources: list[Any], line: int) -> None:
        """Apply `<<`: a mapping's own keys win, then those of the earliest mapping merged."""
        if not all(isinstance(source, Map) for source in sources):
            hint = "give it an alias of a mapping, or a list of such aliases"
            raise Refusal("bad-alias", "'<<' merges something that is not a mapping", hint, line)
        own = set(mapping)
        for key, value, at in (entry for source in sources for entry in entries(source)):
            if key not in mapping:
                _add(mapping, key, value, at)
            elif key not in own:
                cause = f"two mappings merged here both have the key {quoted(key)}"
                self._tolerate(cause, "set that key here too", line)

    def _tolerate(self, cause: str, hint: str, line: int) -> None:
        if len(self.salt_refuses) < 100:  # one is enough for Salt
            self.salt_refuses[cause, line] = Refusal("salt-file", cause, hint, line)


def _text(text: str, style: str | None, line: int, is_key: bool) -> str:
    if style == '"' and re.search("[\ud800-\udfff]", text):
        message = "a backslash escape in double quotes names half of a surrogate pair"
        raise Refusal("bad-escape", message, "write the character itself", line)
    if not style and is_key and text[:1].isspace():
        raise odd_indent(line)
    return Unquoted(text) if not style and ("{" in text or (is_key and " " in text)) else text


def odd_indent(line: int) -> Refusal:
    """Return the refusal of a line that was indented by a web page or a word processor."""
    message = "the line is indented with no-break or other special spaces, which YAML reads as text"
    return Refusal("bad-indent", message, "indent with ordinary spaces", line)


def _unknown_tag(line: int) -> Refusal:
    message = "a value starts with '!', so YAML reads it as a tag, and it is not one for plain data"
    return Refusal("bad-tag", message, "put the value in single quotes, or remove the tag", line)


def _second_document(line: int | None) -> Refusal:
    message = "a second document starts here, and a file may hold only one"
    return Refusal("bad-yaml", message, "remove the '---', or give each its own file", line)


def _load_json(text: str) -> list[Any]:
    """Return the JSON objects or arrays of which `text` consists, or none if it is not JSON."""
    key_lines = iter(_json_key_lines(text))

    def with_lines(value: Any, depth: int, line: int | None) -> Any:
        if not isinstance(value, tuple | list):
            return value
        _check_limits(0, depth, line)
        if isinstance(value, list):
            return [with_lines(item, depth + 1, line) for item in value]
        mapping = Map()
        for key, item in value:
            line = next(key_lines)
            _add(mapping, key, with_lines(item, depth + 1, line), line)
        return mapping

    decoder = json.JSONDecoder(object_pairs_hook=tuple, parse_int=lambda text: int(_digits(text)))
    values, position = [], 0
    try:
        while start := _JSON_START.match(text, position):
            value, position = decoder.raw_decode(text, start.end())
            values.append(value)
    except (ValueError, RecursionError):
        return []
    return [] if text[position:].strip(" \t\n") else [with_lines(each, 1, 1) for each in values]


def _json_key_lines(text: str) -> list[int]:
    """Return the line of each key, in order. `json` gives no lines, and has no limit."""
    lines, line, values = [], 1, 0
    for token in _JSON_TOKEN.finditer(text.replace("\\\\", "").replace('\\"', "")):
        mark = token.string[token.start()]
        line += mark == "\n"
        values += mark in ",:[{"
        _check_limits(values, 0, line)
        if mark == ":":
            lines.append(line)
    return lines


def _join(values: list[Any]) -> Any:
    """Make one mapping of JSON objects in a row. `salt --out=json` prints one for each minion."""
    if len(values) == 1:
        return values[0]
    if not all(isinstance(value, Map) for value in values):
        raise _second_document(None)
    joined = Map()
    for key, value, line in (entry for each in values for entry in entries(each)):
        if key in joined:
            message = f"several JSON objects have the key {quoted(key)}, so they are no schedule"
            hint = "give one schedule, or one listing for each minion"
            raise Refusal("no-schedule", message, hint, line)
        _add(joined, key, value, line)
    return joined


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)  # indent lists, as Salt's manual does

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # In double quotes, any character has a spelling on one line.
        style = '"' if "\n" in data or self.default_flow_style else None
        return self.represent_scalar(_TAG + "str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def dump(value: object, *, one_line: bool = False, ascii_only: bool = False) -> str:
    """Write data as a block that ends in a line break, or else on one line with none."""
    style: dict[str, Any] = {"sort_keys": False, "width": 2**30, "allow_unicode": not ascii_only}
    if not one_line:
        return str(yaml.dump(plain(value), Dumper=_Dumper, **style))
    # In a list, since a lone scalar is dumped with an end marker.
    return str(yaml.dump([plain(value)], Dumper=_Dumper, default_flow_style=True, **style))[1:-2]


def read_word(text: str) -> Any:
    """Read a value of Salt's command line: as YAML, unless that would plainly misread it.

    This follows `yamlify_arg` of Salt 3008.4, except that 17:00 stays a time.
    """
    if text == "None":
        return None
    is_number_like = re.fullmatch(r"[0-9]{20}|[0-9 ]*_[0-9_ ]*", text)  # a job id, or 2027_06_08
    if text.strip() in ("", "---", "...", "|", "!") or is_number_like or set(text) & set("\t\r\n"):
        return text
    try:
        value = plain(_Loader(text, len(text)).only_document())
    except (yaml.YAMLError, ValueError, OverflowError):
        return text  # such as the cron expression */5 * * * *
    if isinstance(value, dict | list):
        return value if text.lstrip().startswith(("[", "{")) else text
    if isinstance(value, str | None):
        return text if "#" in text else value
    return value if isinstance(value, int | float) else text


def write_word(value: object) -> str:
    """Return printable ASCII that `read_word` reads as `value`. It is not yet shell-quoted."""
    is_text = isinstance(value, str) and re.fullmatch(r"(?![\[{])[ -~]*", value)
    if is_text and read_word(str(value)) == value:
        return str(value)
    word = dump(value, one_line=True, ascii_only=True)
    return word.replace("#", "\\x23") if isinstance(value, str) else word  # or its quotes stay
