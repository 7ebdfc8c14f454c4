"""What etcd's JSON gateway answers: a result, or a failure and what it means."""

import enum
import json
from base64 import b64decode
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from minionkit._messages import printable

# The gRPC codes for a request that was rejected with no effect, as every member would reject it.
_REJECTION_CODES = (3, 5, 7, 11, 16)
_FAILED_PRECONDITION = 9  # no effect either, but the cause may be the member's own state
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


class Cause(enum.Enum):
    """The kinds of failure that decide who is asked next."""

    REJECTED = enum.auto()
    NO_LEADER = enum.auto()
    TIMED_OUT = enum.auto()
    OTHER = enum.auto()


class MemberFailure(Exception):
    """Why a member gave no result, and whether it may have acted all the same."""

    def __init__(self, why: str, cause: Cause = Cause.OTHER, *, in_doubt: bool = True) -> None:
        super().__init__(why)
        self.cause, self.in_doubt = cause, in_doubt


def read_answer(status: int, date: str, body: bytes) -> Answer:
    """Decode an HTTP response, or raise MemberFailure."""
    document = None
    try:
        match document := json.loads(body):
            # A stream, such as a lease's keepalive, wraps its answer in "result".
            case {"result": {"header": _} as result} | ({"header": _} as result) if status == 200:
                return _answer_from(result, _time_from(date))
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        pass  # reported below, without the text: another server's may hold secrets
    if body.startswith(_NAMED_CLIENT.encode()):
        raise MemberFailure(f"{_NAMED_CLIENT}; {_NO_USERS}", Cause.REJECTED, in_doubt=False)
    raise _failure_from(status, document)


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


def _failure_from(status: int, document: object) -> MemberFailure:
    match document:
        case {"error": dict(of_stream)}:
            code, message = (
                of_stream.get("grpc_code", of_stream.get("code")),
                of_stream.get("message"),
            )
            return _failure_from(status, {"code": code, "message": message})
        case {"code": code, "message": str(why)} if why.startswith(("etcdserver: ", "grpc: ")):
            remedies = (remedy for words, remedy in _REMEDIES.items() if words in why)
            return _failure_from_etcd(code, "; ".join([printable(why[:200]), *remedies]))
        case {"code": 14, "message": str()}:
            return MemberFailure(
                "its JSON gateway cannot reach the server behind it; unless that is stopping, "
                "the usual cause is that with --client-cert-auth the server's own certificate "
                "needs clientAuth among its extended key usages"
            )
    if status == 404:
        return MemberFailure(
            "no JSON gateway here; etcd 3.4 with --config-file needs 'enable-grpc-gateway: true' "
            "in that file, or else this is not etcd's client port",
            in_doubt=False,
        )
    return MemberFailure("no usable answer; is this the client port of etcd 3.4 or later?")


def _failure_from_etcd(code: object, why: str) -> MemberFailure:
    """Classify one of etcd's own errors. Its codes are too coarse, so the text counts too."""
    if code in _REJECTION_CODES or "larger than max" in why or "lease already exists" in why:
        return MemberFailure(why, Cause.REJECTED, in_doubt=False)
    if code == _FAILED_PRECONDITION or "learner" in why:  # a learner's code is 14 before etcd 3.6
        return MemberFailure(why, in_doubt=False)
    if "leader" in why:
        return MemberFailure(why, Cause.NO_LEADER, in_doubt=why != "etcdserver: no leader")
    return MemberFailure(why, Cause.TIMED_OUT if "timed out" in why else Cause.OTHER)
