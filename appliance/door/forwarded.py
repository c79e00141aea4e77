"""Who the client is, when the operator has put a proxy in front."""

import re
from collections.abc import Sequence
from ipaddress import IPv6Address, ip_address, ip_network

_WITH_PORT = re.compile(r"(?:\[(.+)\]|([0-9.]+))(?::[0-9]+)?")
"""As Azure's gateway and IIS write a client."""


def plain_address(address: str) -> str:
    """A listener for both families shows IPv4 peers in IPv6 form."""
    parsed = ip_address(address.partition("%")[0])
    return str((isinstance(parsed, IPv6Address) and parsed.ipv4_mapped) or parsed)


class FrontEnd:
    def __init__(self, networks: Sequence[str]) -> None:
        self._networks = [ip_network(network, strict=False) for network in networks]

    def includes(self, address: str) -> bool:
        return any(ip_address(address) in network for network in self._networks)

    def client(self, peer: str, forwarded_for: str) -> str:
        """The nearest hop that is not the front end. Whatever stands before it, the client wrote."""
        for hop in map(str.strip, reversed(forwarded_for.split(",")[-20:])):
            if not self.includes(peer):
                break
            try:
                peer = plain_address(found[1] or found[2] if (found := _WITH_PORT.fullmatch(hop)) else hop)
            except ValueError:
                break
        return peer
