"""The linter: what Salt 3008.4 would do with a schedule, a template or a whole tree of files.

It builds on the readers. They and the store never import it.
"""

from minionkit.formats._lint.correction import may_hold_secrets as may_hold_secrets
from minionkit.formats._lint.data import salt_problems as salt_problems
from minionkit.formats._lint.data import sls_problems as sls_problems
from minionkit.formats._lint.file import CheckedFile as CheckedFile
from minionkit.formats._lint.file import ScheduleFile as ScheduleFile
from minionkit.formats._lint.tree import check_paths as check_paths
