"""Our layout of keys, and the parts of a transaction as etcd's JSON gateway spells them."""

from base64 import b64encode
from typing import Any
from urllib.parse import quote

from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.etcd._client import Etcd
from minionkit.etcd._leases import Lease

Json = dict[str, Any]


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


def is_at(key: str, revision: int, end: str | None = None) -> Json:
    """Whether the keys were last written at `revision`. With 0, whether there are none."""
    return {**span(key, end), "target": "MOD", "result": "EQUAL", "mod_revision": str(revision)}


def exists(key: str) -> Json:
    return {**is_at(key, 0), "result": "GREATER"}


def all_created_before(folder: str, revision: int) -> Json:
    keys = span(folder, end_of(folder))
    return {**keys, "target": "CREATE", "result": "LESS", "create_revision": str(revision)}


def has_value(key: str, value: bytes) -> Json:
    return {**span(key), "target": "VALUE", "result": "EQUAL", "value": _encode(value)}


def get(key: str, end: str | None = None) -> Json:
    return {"request_range": span(key, end)}


def get_keys(key: str, end: str | None = None) -> Json:
    return {"request_range": {**span(key, end), "keys_only": True}}


def put(key: str, value: bytes, lease: Lease | None = None) -> Json:
    return {"request_put": {**span(key), "value": _encode(value), "lease": lease or "0"}}


def delete(key: str, end: str) -> Json:
    return {"request_delete_range": span(key, end)}


def _encode(data: bytes) -> str:
    return b64encode(data).decode()
