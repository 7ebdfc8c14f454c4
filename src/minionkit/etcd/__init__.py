"""Several machines as one, through etcd: a shared store, run claims and presence reports."""

from minionkit.etcd._backend import EtcdBackend
from minionkit.etcd._claims import EtcdClaims
from minionkit.etcd._client import Etcd
from minionkit.etcd._errors import EtcdError
from minionkit.etcd._presence import EtcdPresence

__all__ = ["Etcd", "EtcdBackend", "EtcdClaims", "EtcdError", "EtcdPresence"]
