"""The private names that other minionkit packages may import from `formats`."""

from minionkit.formats._document import STORE_END as STORE_END
from minionkit.formats._document import STORE_HEAD as STORE_HEAD
from minionkit.formats._document import parse as parse
from minionkit.formats._document import to_text as to_text
from minionkit.formats._entries import aliases_in as aliases_in
from minionkit.formats._entries import misplaced as misplaced
from minionkit.formats._entries import read_entry as read_entry
from minionkit.formats._file_checks import check_entry as check_entry
from minionkit.formats._file_checks import may_hold_jinja as may_hold_jinja
from minionkit.formats._file_checks import outside_schedule as outside_schedule
from minionkit.formats._file_checks import quoting_problems as quoting_problems
from minionkit.formats._file_checks import with_line as with_line
from minionkit.formats._section import Section as Section
from minionkit.formats._section import Shape as Shape
from minionkit.formats._yaml.decode import MAX_BYTES as MAX_BYTES
from minionkit.formats._yaml.decode import decode as decode
from minionkit.formats._yaml.document import YamlDocument as YamlDocument
from minionkit.formats._yaml.document import read_text as read_text
