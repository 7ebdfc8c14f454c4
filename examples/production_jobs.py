"""The functions that production_agent.py offers. Replace them with yours.

Whoever can push a schedule can call these with any arguments, so offer only what you would allow
them. Each run imports this module in a new process, so keep its imports light.
"""

import shutil
import time


def disk_usage(path: str = "/") -> dict[str, int]:
    return shutil.disk_usage(path)._asdict()


def sleep(length: float) -> None:
    time.sleep(length)


FUNCTIONS = {"disk.usage": disk_usage, "test.sleep": sleep}
