"""The private names that other minionkit packages may import from `formats`."""

from minionkit.formats._document import MAX_ITEMS as MAX_ITEMS
from minionkit.formats._document import STORE_END as STORE_END
from minionkit.formats._document import STORE_HEAD as STORE_HEAD
from minionkit.formats._document import parse as parse
from minionkit.formats._document import to_text as to_text
from minionkit.formats._entries import DATA_KEYS as DATA_KEYS
from minionkit.formats._entries import aliases_in as aliases_in
from minionkit.formats._entries import misplaced as misplaced
from minionkit.formats._entries import read_entry as read_entry
from minionkit.formats._shapes import count_jobs as count_jobs
