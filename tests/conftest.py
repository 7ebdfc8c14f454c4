import ipaddress
import sys

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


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
