"""Addresses inside an organisation's network.

Each organisation has a namespace of its own, so all use the same range. It is the one reserved for
benchmarks (RFC 2544), which no real destination uses.
"""

from ipaddress import IPv4Address, IPv4Network

GATEWAY = "198.18.0.1"
WORKSPACE_RANGE = IPv4Network("198.18.0.0/22")
SERVICE_RANGE = IPv4Network("198.19.0.0/16")
"""Where a rule for a protocol that does not name its host gets an address of its own."""
ANY_PORT_ADDRESS = "198.19.0.1"
"""Like the gateway, where the proxy reads the name from TLS or HTTP, but on every port."""

WORKSPACES_PER_ORGANISATION = 1000
DNS_PORT = 53
PROXY_PORT = 3128
TRANSPARENT_PORT = 3129
HELP_HOST = "appliance.internal"
"""The name at which a workspace asks the gateway why something was refused."""

BROKER_ADDRESS = "127.0.0.1"
"""The brokers listen inside each workspace, on ports above those that the kernel hands out."""
GIT_PORT = 61001
MODEL_PORT = 61002
BROKER_PORTS = (GIT_PORT, MODEL_PORT)


def workspace_address(slot: int) -> str:
    return str(WORKSPACE_RANGE[2 + slot])


def service_address(slot: int) -> str:
    return str(SERVICE_RANGE[2 + slot])


def hardware_address(address: str) -> str:
    """A link's MAC spells out its IPv4 address, which lets one firewall rule check every source."""
    return "02:00:" + IPv4Address(address).packed.hex(":")
