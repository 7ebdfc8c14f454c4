"""The private names that other minionkit packages may import from `store`."""

from minionkit.store._backend import split_stamp as split_stamp
from minionkit.store._document import NEVER_WRITTEN as NEVER_WRITTEN
