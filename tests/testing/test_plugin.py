from minionkit.resolver import Resolver


def test_the_dns_fixture_is_a_running_server(minionkit_dns):
    minionkit_dns.set("salt.test", "192.0.2.7")
    resolver = Resolver(nameservers=[minionkit_dns.address])
    assert resolver.resolve("salt.test").addresses == ("192.0.2.7",)


def test_the_fakes_share_one_clock(minionkit_clock, minionkit_resolver):
    minionkit_resolver.set("salt.test", "192.0.2.7", ttl=30)
    minionkit_resolver.resolve("salt.test")
    minionkit_clock.advance(10)
    assert minionkit_resolver.resolve("salt.test").ttl == 20
