"""Bridges and links. Each function works in the calling thread's network namespace."""

import errno
import socket
from contextlib import suppress
from pathlib import Path

from pyroute2 import Conntrack, IPRoute, NetlinkError
from pyroute2.netlink.nfnetlink.nfctsocket import NFCTAttrTuple
from pyroute2.netlink.rtnl.ndmsg import NTF_MASTER

from appliance.addresses import GATEWAY, WORKSPACE_RANGE, hardware_address
from daemons.hostd import kernel
from daemons.hostd.netfilter import BRIDGE, HAS_IPV6

_SETTINGS = Path("/proc/sys/net")
_GATEWAY_SETTINGS = {
    # A new namespace copies the host's value, and Docker turns that on.
    "ipv4/ip_forward": 0,
    "ipv4/icmp_ratelimit": 10,
    "ipv4/tcp_migrate_req": 1,
    # Or a late packet to a removed workspace would bring its entry back.
    "netfilter/nf_conntrack_tcp_loose": 0,
    "netfilter/nf_conntrack_tcp_timeout_time_wait": 5,
    "netfilter/nf_conntrack_tcp_timeout_close": 2,
}
_WORKSPACE_LINK = "eth0"


def _port_name(address: str) -> str:
    return "ws" + socket.inet_aton(address).hex()


def _disable_ipv6_on_new_links() -> None:
    if HAS_IPV6:
        (_SETTINGS / "ipv6/conf/default/disable_ipv6").write_text("1")


def add_bridge() -> None:
    """Left down: `raise_bridge` follows once the firewall is in place."""
    _disable_ipv6_on_new_links()
    with suppress(FileNotFoundError):
        (_SETTINGS / "bridge/bridge-nf-call-iptables").write_text("0")
    with IPRoute() as route:
        if not route.link_lookup(ifname=BRIDGE):
            route.link("add", ifname=BRIDGE, kind="bridge", address=hardware_address(GATEWAY), br_mcast_snooping=0)
        route.addr("replace", index=socket.if_nametoindex(BRIDGE), address=GATEWAY, prefixlen=WORKSPACE_RANGE.prefixlen)


def raise_bridge() -> None:
    for name, value in _GATEWAY_SETTINGS.items():
        (_SETTINGS / name).write_text(str(value))
    with IPRoute() as route:
        route.link("set", index=socket.if_nametoindex(BRIDGE), state="up")


def plug_in(address: str, workspace_network: int) -> None:
    """Join a workspace to the bridge, on a port that talks to the gateway alone and only from its own MAC."""
    mac, name = hardware_address(address), _port_name(address)
    with IPRoute() as route:
        _remove_port(route, name)
        bridge = socket.if_nametoindex(BRIDGE)
        peer = {"ifname": _WORKSPACE_LINK, "address": mac, "net_ns_fd": workspace_network}
        with kernel.within_network(workspace_network):
            _disable_ipv6_on_new_links()
        route.link("add", ifname=name, kind="veth", master=bridge, peer=peer)
        port = socket.if_nametoindex(name)
        route.brport("set", index=port, isolated=1, locked=1, learning=0, unicast_flood=0, mcast_flood=0, bcast_flood=0)
        route.fdb("replace", ifindex=port, lladdr=mac, state="noarp", flags=NTF_MASTER)
        route.neigh("replace", ifindex=bridge, dst=address, lladdr=mac, state="permanent")
        route.link("set", index=port, state="up")
    with kernel.within_network(workspace_network), IPRoute() as route:
        link = socket.if_nametoindex(_WORKSPACE_LINK)
        # A /32, so that a try at a neighbour also goes to the gateway, which records it.
        route.addr("add", index=link, local=address, address=GATEWAY, prefixlen=32)
        route.link("set", index=link, state="up")
        route.neigh("replace", ifindex=link, dst=GATEWAY, lladdr=hardware_address(GATEWAY), state="permanent")
        route.route("add", dst="0.0.0.0/0", gateway=GATEWAY, oif=link)


def _remove_port(route: IPRoute, name: str) -> None:
    try:
        route.link("del", index=socket.if_nametoindex(name))
    except (OSError, NetlinkError) as error:
        if isinstance(error, NetlinkError) and error.code != errno.ENODEV:
            raise


def unplug(address: str) -> None:
    """Remove a workspace's link and whatever the kernel remembers of its connections."""
    with IPRoute() as route:
        _remove_port(route, _port_name(address))
        with suppress(NetlinkError):
            route.neigh("del", ifindex=socket.if_nametoindex(BRIDGE), dst=address)
    with Conntrack() as conntrack:
        for entry in list(conntrack.dump_entries(tuple_orig=NFCTAttrTuple(saddr=address))):
            try:
                conntrack.delete(entry)
            except NetlinkError as error:
                if error.code != errno.ENOENT:
                    raise
