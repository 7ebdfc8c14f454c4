"""What etcd's JSON gateway answers: a result, or a failure and what it means."""

import json
from base64 import b64decode
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from minionkit._messages import printable
from minionkit.etcd._errors import EtcdError, EtcdUnavailable, NoAnswer, Rejected

# The gRPC codes for a request that was rejected with no effect, as every member would reject it.
_REJECTION_CODES = (3, 5, 7, 11, 16)
_FAILED_PRECONDITION = 9  # no effect either, but the cause may be the member's own state
_UNAVAILABLE = 14
# What parsing raises for JSON that does not have etcd's shape.
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)
_NO_USERS = (
    "etcd's authentication is on, and minionkit does not support its users and roles: run "
    "'etcdctl auth disable', and secure the cluster with --client-cert-auth alone"
)
_REMEDIES = {
    "user name is empty": _NO_USERS,
    "database space exceeded": (
        "etcd is full: run 'etcdctl compact REVISION', 'etcdctl defrag --cluster' and "
        "'etcdctl alarm disarm', and set --auto-compaction-retention"
    ),
}
# The gateway's refusal of a client certificate while authentication is on. It is not JSON.
_NAMED_CLIENT = "CommonName of client sending a request against gateway will be ignored"


class Entry(NamedTuple):
    key: str
    value: bytes
    revision: int


class Answer(NamedTuple):
    """The parts of any result that we use."""

    revision: int
    succeeded: bool
    """Whether a transaction's comparisons held, or a lease is alive."""
    entries: list[Entry]
    """All that a range or a transaction has read."""
    nested: list["Answer"]
    """The results of the transactions inside a transaction."""
    time: float
    """The time on the member's clock, rounded down to a second; 0 if it did not say."""


def read_answer(status: int, date: str, body: bytes) -> Answer:
    """Decode a member's HTTP response, or raise the kind of EtcdError that it amounts to.

    Only etcd's own words are quoted: another server's may hold secrets.
    """
    with suppress(*_MALFORMED):
        match json.loads(body):
            # A stream, such as a lease's keepalive, wraps its answer in "result" or "error".
            case {"result": {"header": _} as result} | ({"header": _} as result) if status == 200:
                return _answer_from(result, _time_from(date))
            case {"error": dict(error)} | dict(error):
                _raise_if_etcds(error.get("grpc_code", error.get("code")), error["message"])
    if body.startswith(_NAMED_CLIENT.encode()):
        raise Rejected(f"{_NAMED_CLIENT}; {_NO_USERS}")
    if status == 404:
        raise EtcdUnavailable(
            "no JSON gateway here; etcd 3.4 with --config-file needs 'enable-grpc-gateway: true' "
            "in that file, or else this is not etcd's client port"
        )
    raise NoAnswer("no usable answer; is this the client port of etcd 3.4 or later?")


def _answer_from(result: Any, time: float) -> Answer:
    responses = result.get("responses", ())
    ranges = [result, *(each.get("response_range", {}) for each in responses)]
    entries = [
        Entry(
            b64decode(kv["key"]).decode("latin-1"),
            b64decode(kv.get("value", "")),
            int(kv["mod_revision"]),
        )
        for each in ranges
        for kv in each.get("kvs", ())
    ]
    return Answer(
        revision=int(result.get("header", {}).get("revision", 0)),
        succeeded=result.get("succeeded") is True or int(result.get("TTL", 0)) > 0,
        entries=entries,
        nested=[_answer_from(r["response_txn"], time) for r in responses if "response_txn" in r],
        time=time,
    )


def _time_from(date: str) -> float:
    try:
        return parsedate_to_datetime(date).timestamp()
    except ValueError:
        return 0  # a proxy may leave the header out


def _raise_if_etcds(code: object, message: str) -> None:
    if message.startswith(("etcdserver: ", "grpc: ")):
        remedies = (remedy for words, remedy in _REMEDIES.items() if words in message)
        raise _kind_of(code, message)("; ".join([printable(message[:200]), *remedies]))
    if code == _UNAVAILABLE:
        raise NoAnswer(
            "its JSON gateway cannot reach the server behind it; unless that is stopping, "
            "the usual cause is that with --client-cert-auth the server's own certificate "
            "needs clientAuth among its extended key usages"
        )


def _kind_of(code: object, why: str) -> type[EtcdError]:
    """Classify one of etcd's own errors. Its codes are too coarse, so the text counts too."""
    if code in _REJECTION_CODES or "larger than max" in why or "lease already exists" in why:
        return Rejected
    # Before etcd 3.6, a learner's code is "unavailable".
    if code == _FAILED_PRECONDITION or "learner" in why or why == "etcdserver: no leader":
        return EtcdUnavailable
    return NoAnswer
