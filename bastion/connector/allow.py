"""What a connector may dial. Its own file decides, so a bastion that has been taken over reaches nothing more."""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network

from protocols.settings.values import Endpoint, hostname

Network = IPv4Network | IPv6Network
_LOOPBACK = (IPv4Network("127.0.0.0/8"), IPv6Network("::1/128"))
# The connector's own machine, and where clouds hand out its credentials. Only a rule inside one of these opens it.
_GUARDED = (*_LOOPBACK, *map(ipaddress.ip_network, ("169.254.0.0/16", "fe80::/10", "fd00:ec2::/32")))
_FORM = 'write "HOST:PORT", "*.DOMAIN:PORT" or "NETWORK/BITS:PORT", with IPv6 in brackets; PORT may be LOW-HIGH or *'


@dataclass(frozen=True)
class AllowedRange:
    """One entry of `allow`: some ports on a host name, on `*.` and a domain, or on a network."""

    where: str | Network
    ports: range

    def names(self, host: str) -> bool:
        where = self.where
        return isinstance(where, str) and (host.endswith(where[1:]) if where[0] == "*" else host == where)

    def admits(self, host: str, address: IPv4Address | IPv6Address) -> bool:
        guarded = next((network for network in _GUARDED if address in network), None)
        if isinstance(self.where, str):
            return self.names(host) and (guarded is None or (self.where == "localhost" and guarded in _LOOPBACK))
        return address in self.where and (guarded is None or self.where.prefixlen >= guarded.prefixlen)


def rule(text: object) -> AllowedRange:
    form = r"(?:\[(.+)\]|([^:]+)):(?:\*|([0-9]{1,5})(?:-([0-9]{1,5}))?)"
    found = re.fullmatch(form, text.strip().lower()) if isinstance(text, str) else None
    if not found:
        raise ValueError(f"{text!r} is not a rule; {_FORM}")
    where, low, high = found[1] or found[2], int(found[3] or 1), int(found[4] or found[3] or 65535)
    if not 0 < low <= high < 65536:
        raise ValueError(f"{text!r} has no usable port; they go from 1 to 65535, the lower one first")
    if found[1] or "/" in where or where.rpartition(".")[2].isdigit():
        try:
            return AllowedRange(ipaddress.ip_network(where), range(low, high + 1))
        except ValueError as error:
            raise ValueError(f"{text!r} is not a rule: {error}") from None
    if "*" in where.removeprefix("*."):
        raise ValueError(f"{text!r} is not a rule; {_FORM}")
    hostname(where.removeprefix("*."))
    return AllowedRange(where, range(low, high + 1))


def could_allow(rules: Sequence[AllowedRange], asked: Endpoint) -> bool:
    """Whether it is worth looking the name up."""
    return any(
        asked.port in each.ports and (not isinstance(each.where, str) or each.names(asked.host)) for each in rules
    )


def allows(rules: Sequence[AllowedRange], asked: Endpoint, resolved: str) -> bool:
    """`resolved` is one of the addresses that the host stands for, and the one that will be dialled."""
    address = ipaddress.ip_address(resolved.partition("%")[0])
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    # The kernel takes the unspecified address for this machine.
    if address.is_unspecified or address.is_multicast:
        return False
    return any(asked.port in each.ports and each.admits(asked.host, address) for each in rules)
