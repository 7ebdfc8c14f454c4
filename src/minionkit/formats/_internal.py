"""The private names that other minionkit packages may import from `formats`."""

from minionkit.formats._load import ScheduleFile
from minionkit.formats._yaml.decode import MAX_BYTES, decode
from minionkit.formats._yaml.document import YamlDocument, read_text

__all__ = ["MAX_BYTES", "ScheduleFile", "YamlDocument", "decode", "read_text"]
