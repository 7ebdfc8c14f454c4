"""What callers type: names, literals and options."""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minionkit import UsageError
from minionkit._addresses import join_host_port, split_host_port
from minionkit.resolver import Answer, ResolveError, Resolver
from minionkit.testing import ScriptedResolver


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("192.0.2.1", "192.0.2.1"),
        ("::1", "::1"),
        ("[2001:DB8:0::1]", "2001:db8::1"),
        ("fe80::1%lo", "fe80::1%lo"),
        ("[FE80::1%Eth0.5]", "fe80::1%Eth0.5"),
        ("::ffff:c000:201", "::ffff:192.0.2.1"),
    ],
)
def test_a_literal_needs_no_query(make, server, text, address):
    assert make(server).resolve(text) == Answer((address,), 300, source="literal")
    assert server.queries == 0


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("SALT.Test", "salt.test"),
        ("salt.test.", "salt.test"),
        ("Bücher.test", "xn--bcher-kva.test"),
        ("straße.test", "strasse.test"),
        ("a\N{IDEOGRAPHIC FULL STOP}test", "a.test"),
        ("my_master.test", "my_master.test"),
        ("10.0.0.1.test", "10.0.0.1.test"),
        (".".join(["a" * 63] * 3 + ["b" * 61]), ".".join(["a" * 63] * 3 + ["b" * 61])),
    ],
)
def test_spellings_of_a_name(make, server, text, name):
    server.set(name, "192.0.2.1")
    assert make(server, search=["corp.test"]).resolve(text).addresses == ("192.0.2.1",)


@pytest.mark.parametrize(
    "junk",
    [
        *("", ".", "a..b", ".a", "a b", " a", "a\n", "a\0b", "\x1b[2J", "a\\046b", "*", "@"),
        *("a:4506", "tcp://a", "[a]", "[::1", "fe80::1%", "fe80::1%\n", "\ud800", "\u200b"),
        *("127.1", "010.0.0.1", "1.2.3.256", "2130706433", "0x7f.1", "1.2.3.4."),
        *("a" * 64, "a." * 128, None, 5, b"salt", ["salt"]),
        pytest.param("é" * 100_000, id="huge"),
    ],
    ids=ascii,
)
def test_junk_is_refused_before_any_query(junk):
    resolver = ScriptedResolver()
    for resolve in (resolver.resolve, resolver.resolve_srv):
        with pytest.raises(UsageError) as caught:
            resolve(junk)
        assert str(caught.value).isprintable()
        assert len(str(caught.value)) < 250
    assert resolver.queries == 0


def test_an_address_has_no_srv_records():
    with pytest.raises(UsageError, match="SRV records are under a name"):
        ScriptedResolver().resolve_srv("192.0.2.1")


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("Salt", ("salt", 4506)),
        ("salt.test.:1", ("salt.test.", 1)),
        ("192.0.2.1:65535", ("192.0.2.1", 65535)),
        ("[::1]:53", ("::1", 53)),
        ("[::1]", ("::1", 4506)),
        ("::1:53", ("::1:53", 4506)),
        ("[fe80::1%lo]:53", ("fe80::1%lo", 53)),
    ],
)
def test_hosts_and_ports(text, parts):
    assert split_host_port(text, 4506) == parts


@pytest.mark.parametrize("text", ["a:", ":1", "a:0", "a:65536", "a:-1", "a:٥", "a:1:2", "x://a", 5])  # noqa: RUF001
def test_bad_hosts_and_ports(text):
    with pytest.raises(UsageError):
        split_host_port(text, 4506)


@given(st.text() | st.text("af019x.:[]%-é", max_size=12) | st.ip_addresses().map(str))
def test_any_text_is_refused_or_has_a_spelling_that_reads_back(text):
    try:
        parts = split_host_port(text, 1)
    except UsageError:
        return
    assert split_host_port(join_host_port(*parts), 2) == parts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nameservers": "127.0.0.1"}, "nameservers must be a list"),
        ({"nameservers": []}, "nameservers is empty"),
        ({"nameservers": [("127.0.0.1", 53)]}, "nameservers must be a string"),
        ({"nameservers": ["dns.test"]}, "IP or IP:PORT"),
        ({"nameservers": ["127.0.0.1:0"]}, "port"),
        ({"search": "corp.test"}, "search must be a list"),
        ({"search": ["a b"]}, "not a host name"),
        ({"family": "ipv5"}, "family must be one of"),
        ({"family": []}, "family must be one of"),
        ({"min_ttl": 0}, "min_ttl"),
        ({"min_ttl": 301}, "above max_ttl"),
        ({"max_ttl": float("inf")}, "max_ttl"),
        ({"max_negative_ttl": "5"}, "max_negative_ttl"),
        ({"max_stale": -1}, "max_stale"),
        ({"assumed_ttl": None}, "assumed_ttl"),
        ({"timeout": float("nan")}, "timeout"),
        ({"hosts_file": 3}, "hosts_file"),
        ({"resolv_conf": "a\0"}, "resolv_conf"),
        ({"system_lookup": False}, "system_lookup"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(UsageError, match=message):
        Resolver(**options)


def test_an_error_survives_copying():
    error = copy.deepcopy(ResolveError("gone", retry_after=2, not_found=True))
    assert (str(error), error.retry_after, error.not_found) == ("gone", 2, True)
