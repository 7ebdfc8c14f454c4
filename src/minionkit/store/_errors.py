"""The store's exceptions."""

from minionkit.errors import MinionkitError


class StoreError(MinionkitError):
    """A store could not be read or written. Nothing changed, unless it is an UnconfirmedWrite."""


class DamagedStore(StoreError):
    """What is stored is not a whole schedule. Repair it by hand or call `recover()`."""


class Conflict(StoreError):
    """Someone else wrote first: the revision was not the expected one, or retries ran out."""


class JobNotFound(StoreError, LookupError):
    """The job to remove, pause or resume is not there."""


class UnconfirmedWrite(StoreError):
    """A write may have taken effect, but is not known to be durable. Read, then write again."""
