import functools
import ipaddress
import sys
import threading

import pytest
from hypothesis import HealthCheck, settings

from minionkit.formats import FormatError
from minionkit.jobs import PROBLEM_CODES, Problem

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def ignore_logs_of_earlier_tests(caplog):
    """A thread that a test left waiting, such as a lookup on a silent server, may log later."""
    reused = ("MainThread", "minionkit-worker")
    earlier = {thread for thread in threading.enumerate() if thread.name not in reused}
    with caplog.filtering(lambda record: threading.current_thread() not in earlier):
        yield


def is_local(host):
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in (None, "localhost")


def stay_on_loopback(event, args):
    """Stop any test before it sends a packet, or a system lookup, off this machine."""
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host, port = args[1][:2]
        assert is_local(host), f"a test tried to reach {host}"
        assert port != 53, "a test tried to reach this machine's name server"
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        assert is_local(args[0]), f"a test asked the system resolver for {args[0]}"


sys.addaudithook(stay_on_loopback)


def require_a_listed_code(cls):
    """Fail any test that produces a problem whose code is not in the table of codes."""
    init = cls.__init__

    @functools.wraps(init)
    def checked(self, *args, **kwargs):
        init(self, *args, **kwargs)
        if self.code not in PROBLEM_CODES:
            pytest.fail(f"add the code {self.code!r} to src/minionkit/jobs/_codes.py")

    cls.__init__ = checked


require_a_listed_code(Problem)
require_a_listed_code(FormatError)
