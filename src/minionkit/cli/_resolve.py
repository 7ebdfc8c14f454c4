"""`minionkit resolve`: what an agent's resolver would answer for a name."""

import math
from argparse import Namespace

from minionkit.cli._console import Console
from minionkit.resolver import Resolver

# An agent caps a TTL, but this command shows the record's own.
_LONGEST_TTL = 2**31
_SOURCES = {
    "literal": "the name itself, which is an address",
    "hosts": "the hosts file",
    "dns": "DNS",
    "system": "the system resolver, which tells no TTL (this one is assumed)",
}


def run(options: Namespace, out: Console, err: Console) -> bool:
    """Print the answer. A name that does not resolve raises."""
    resolver = Resolver(
        nameservers=options.nameservers,
        family=options.family,
        timeout=options.timeout,
        max_ttl=_LONGEST_TTL,
    )
    records: dict[str, object]
    if options.srv:
        service = resolver.resolve_srv(options.name)
        source, seconds = "dns", service.ttl
        records = {"targets": service.targets}
        lines = [
            ("target", f"{each.host}:{each.port} (priority {each.priority}, weight {each.weight})")
            for each in service.targets
        ]
    else:
        answer = resolver.resolve(options.name)
        source, seconds = answer.source, answer.ttl
        records = {"addresses": answer.addresses}
        lines = [("address", address) for address in answer.addresses]
    ttl = None if source in ("literal", "hosts") else math.ceil(seconds)
    if options.json:
        out.json({"ok": True, "name": options.name, **records, "ttl": ttl, "source": source})
        return True
    origin = _SOURCES[source]
    if source == "dns" and options.nameservers:
        origin += f" ({', '.join(options.nameservers)})"
    lines = [
        ("name", options.name),
        *lines,
        ("ttl", f"{ttl} s" if ttl else "none"),
        ("from", origin),
    ]
    out.table([[(title, "bold"), value] for title, value in lines])
    return True
