"""The errors of the etcd adapters."""

from minionkit.errors import MinionkitError


class EtcdError(MinionkitError):
    """etcd did not answer or refused a request, or a claim cannot be judged."""


class EtcdUnavailable(EtcdError):
    """No member served a request, though one may later."""


class NoAnswer(EtcdUnavailable):
    """A request failed, but may have been carried out or may yet be."""


class Rejected(EtcdError):
    """etcd refused a request with no effect, as every member would."""


class MissingExtra(MinionkitError, ImportError):
    """The packages of the etcd extra are not installed."""
