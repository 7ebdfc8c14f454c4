"""Our layout of keys, and the parts of a transaction as etcd's JSON gateway spells them."""

from base64 import b64decode, b64encode
from typing import Any, NamedTuple
from urllib.parse import quote

from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.etcd._client import Etcd

Json = dict[str, Any]


class Entry(NamedTuple):
    key: str
    value: bytes
    revision: str


def folder_of(etcd: Etcd, namespace: str) -> str:
    """Check an adapter's arguments, and return what all its keys begin with."""
    if not isinstance(etcd, Etcd):
        raise UsageError("the first argument must be an Etcd, like Etcd(['https://etcd-1:2379'])")
    if not isinstance(namespace, str) or not namespace:
        raise UsageError(f"namespace must be a name, like an agent's id, not {quoted(namespace)}")
    return f"/minionkit/v1/{escape(namespace)}/"


def escape(name: str) -> str:
    """Encode a name as one segment of a key: unique, and with no slash."""
    return quote(name, safe="", errors="surrogatepass")


def span(key: str, end: str | None = None) -> Json:
    """One key, or all from `key` up to but not including `end`."""
    start = {"key": _encode(key.encode("latin-1"))}
    return {**start, "range_end": _encode(end.encode())} if end else start


def end_of(folder: str) -> str:
    return folder[:-1] + "0"  # the character after the slash


def is_at(keys: Json, revision: str) -> Json:
    return {**keys, "target": "MOD", "result": "EQUAL", "mod_revision": revision}


def is_absent(keys: Json) -> Json:
    return is_at(keys, "0")


def holds(key: str, value: bytes) -> Json:
    return {**span(key), "target": "VALUE", "result": "EQUAL", "value": _encode(value)}


def get(key: str) -> Json:
    return {"request_range": span(key)}


def put(key: str, value: bytes, lease: str = "0") -> Json:
    return {"request_put": {**span(key), "value": _encode(value), "lease": lease}}


def entries(answer: Json) -> list[Entry]:
    """All that a range or a transaction has read."""
    ranges = [answer, *(each.get("response_range", {}) for each in answer.get("responses", ()))]
    return [
        Entry(
            b64decode(kv["key"]).decode("latin-1"),
            b64decode(kv.get("value", "")),
            kv["mod_revision"],
        )
        for each in ranges
        for kv in each.get("kvs", ())
    ]


def _encode(data: bytes) -> str:
    return b64encode(data).decode()
