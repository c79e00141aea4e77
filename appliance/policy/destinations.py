"""Which addresses the proxy may dial, whatever name led to them."""

from collections.abc import Container, Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from appliance.policy.hosts import Host

RULE = "network.private_destinations"

_NEVER = "not a unicast address"
_OWN = "one of this host's own addresses"
_LOOPBACK = "a loopback address"
_LINK_LOCAL = "a link-local address"
_METADATA = "a cloud metadata address"
_EMBEDDED = "an IPv4 address embedded in IPv6"
_PRIVATE = "a private address"
_RESERVED = "a reserved address"

# The first match names the class. The standard library's is_global differs between patch releases.
_CLASSES = [
    (ip_network(network), kind)
    for kind, networks in [
        (_NEVER, "0.0.0.0/8 224.0.0.0/4 255.255.255.255/32 ::/128 ff00::/8"),
        (_LOOPBACK, "127.0.0.0/8 ::1/128"),
        (_LINK_LOCAL, "169.254.0.0/16 fe80::/10"),
        (_METADATA, "168.63.129.16/32 100.100.100.200/32 192.0.0.192/32 fd00:ec2::/32 fd20:ce::254/128"),
        (_EMBEDDED, "::/96 ::ffff:0:0/96 ::ffff:0:0:0/96 64:ff9b::/96 64:ff9b:1::/48 2002::/16 2001::/32"),
        (_PRIVATE, "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 fc00::/7"),
        (_RESERVED, "192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24"),
        (_RESERVED, "240.0.0.0/4 ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 3fff::/20"),
    ]
    for network in networks.split()
]
_NEED_EXACT_GRANT = (_OWN, _LOOPBACK, _LINK_LOCAL, _METADATA)


def classify(address: IPv4Address | IPv6Address) -> str | None:
    """None for an ordinary address on the internet."""
    return next((kind for network, kind in _CLASSES if address in network), None)


class Destinations:
    def __init__(self, granted: Iterable[str], private_hosts: Iterable[str] = ()) -> None:
        self._granted = [ip_network(network, strict=False) for network in granted]
        self._private_hosts = set(private_hosts)

    def objection(self, host: Host, written: str, own_addresses: Container[str]) -> str | None:
        """Why the address may not be dialled. A grant of a whole range never opens this host or its cloud."""
        address = ip_address(written)
        kind = _OWN if str(address) in own_addresses else classify(address)
        if kind is None or (kind in (_PRIVATE, _RESERVED) and host in self._private_hosts):
            return None
        what = f"{host} is {kind}" if host == written else f"{host} resolves to {address}, {kind}"
        if kind == _NEVER:
            return what
        exact = kind in _NEED_EXACT_GRANT
        if any(address in network and (network.num_addresses == 1 or not exact) for network in self._granted):
            return None
        return f"{what}; only the operator can grant {'that address' if exact else 'it'}, in {RULE}"
