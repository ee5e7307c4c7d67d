"""Telling the public internet from everything else."""

from __future__ import annotations

from ipaddress import IPv4Address, IPv6Address, ip_network

_UNICAST_V6 = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Not public, though some releases of Python say that they are. The last is Azure's host service.
_SPECIAL = [ip_network(n) for n in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32")]


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        if carried := _carried_address(address):
            return is_public(carried)
        return address in _UNICAST_V6 and address.is_global
    special = address.is_multicast or any(address in network for network in _SPECIAL)
    return address.is_global and not special


def _carried_address(address: IPv6Address) -> IPv4Address | None:
    """The IPv4 address that a connection to this one would really reach."""
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour
