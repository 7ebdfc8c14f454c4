"""Fakes for testing agents in milliseconds, and a real DNS server on loopback."""

import importlib

_HOMES = {
    "DnsServer": "_dns_server",
    "FakeClock": "_clock",
    "FaultyStore": "_store",
    "ScriptedMasters": "_masters",
    "ScriptedResolver": "_resolver",
    "simulate": "_simulate",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
