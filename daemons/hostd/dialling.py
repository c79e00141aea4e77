"""Connecting to what listens inside a workspace, and finding out what does."""

import errno
import os
import socket
import sys
from ipaddress import IPv6Address, ip_address
from pathlib import Path

from appliance.addresses import BROKER_PORTS
from appliance.errors import Conflict, Forbidden, Invalid
from appliance.wire.hostd import Dial
from daemons.hostd import kernel
from daemons.hostd.bundle import Bundle, first_uid
from daemons.hostd.running import Workspace

DIAL_SECONDS = 5
MOST_PORTS = 100
_LISTENING = "0A"
_BROKERS_OWN = "that is a broker's listener, which serves the workspace alone"


def dial(workspace: Workspace, request: Dial) -> socket.socket:
    workspace.entries += 1
    try:
        return _dial_path(workspace, request.path) if request.path else _dial_port(workspace, request.port)
    except OSError as error:
        place = request.path or f"port {request.port}"
        if error.errno in (errno.ECONNREFUSED, errno.ENOENT):
            raise Conflict(f"nothing is listening on {place} in {workspace.spec.name}") from None
        why = os.strerror(error.errno) if error.errno else "it did not answer"
        raise Conflict(f"{place} in {workspace.spec.name} cannot be reached: {why}") from None


def _connected(connection: socket.socket, address: object) -> socket.socket:
    try:
        connection.settimeout(DIAL_SECONDS)
        connection.connect(address)  # type: ignore[arg-type]
    except BaseException:
        connection.close()
        raise
    return connection


def _dial_port(workspace: Workspace, port: int) -> socket.socket:
    if not 0 < port < 1 << 16:
        raise Invalid(f"{port} is not a port")
    if port in BROKER_PORTS:
        raise Forbidden(_BROKERS_OWN)
    failures = []
    with kernel.opened(Path(f"/proc/{workspace.init.pid}/ns/net")) as network, kernel.within_network(network):
        # A server that asks for `localhost` may get either of the first two.
        for address in ("127.0.0.1", "::1", workspace.spec.address):
            try:
                connection = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return _connected(connection, (address, port))
            except TimeoutError:
                raise
            except OSError as error:
                failures.append(error)
    raise failures[0]


def _dial_path(workspace: Workspace, path: str) -> socket.socket:
    """The path is resolved below the workspace's root, with its user's rights."""
    if "\0" in path or not path.startswith("/"):
        raise Invalid("a socket's path starts with /")
    base, runtime = first_uid(workspace.spec), Bundle(workspace.spec.id).runtime.stat()
    with (
        # Both ends are listed in the namespace of the one that connects, which is where activity is looked for.
        kernel.opened(Path(f"/proc/{workspace.init.pid}/ns/net")) as network,
        kernel.within_network(network),
        kernel.opened(Path(f"/proc/{workspace.init.pid}/root"), os.O_PATH) as root,
        kernel.as_file_user(base + workspace.image.uid, base + workspace.image.gid),
        kernel.found_below(root, path) as found,
    ):
        if os.fstat(found).st_dev == runtime.st_dev:
            raise Forbidden(_BROKERS_OWN)
        return _connected(socket.socket(socket.AF_UNIX), f"/proc/self/fd/{found}")


def listening_ports(workspace: Workspace) -> list[int]:
    ports = set()
    for table in Path(f"/proc/{workspace.init.pid}/net").glob("tcp*"):
        with table.open() as rows:
            # The kernel lists the listeners first, and a workspace may have a great many connections after them.
            for _, local, _, state, *_ in (row.split() for row in rows if "local_address" not in row):
                if state != _LISTENING:
                    break
                address, _, port = local.partition(":")
                if _reachable(address, workspace.spec.address):
                    ports.add(int(port, 16))
    return sorted(ports - set(BROKER_PORTS))[:MOST_PORTS]


def _reachable(written: str, own: str) -> bool:
    words = (int(written[start : start + 8], 16).to_bytes(4, sys.byteorder) for start in range(0, len(written), 8))
    address = ip_address(b"".join(words))
    address = (isinstance(address, IPv6Address) and address.ipv4_mapped) or address
    return address.is_unspecified or str(address) in ("127.0.0.1", "::1", own)
