"""Recording the packets that an organisation's firewall refuses, which the kernel reports over NFLOG."""

import errno
import os
import socket
import struct
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from appliance.audit.events import AnyEvent, DropFlood, PacketDropped
from appliance.audit.floods import FOLD_SECONDS, Folder
from appliance.policy.egress import why_dropped
from appliance.wire.hostd import Dropped
from daemons.common.threads import in_background
from daemons.hostd.netfilter import LOG_GROUP, SPOOFED

_NETLINK_NETFILTER = 12
_PACKET, _CONFIGURE = 0x400, 0x401
_HARDWARE_ADDRESS, _PAYLOAD, _PREFIX = 8, 9, 10
_HEADER_BYTES = 64
"""The longest IPv4 header and two ports. No content is copied."""
_PROTOCOLS = {1: "icmp", 6: "tcp", 17: "udp"}

_FORGED = "the packet's source address is not the workspace's own"
_REMEMBERED = 5


class Drop(NamedTuple):
    sender: str
    """Read from the MAC, which the bridge vouches for."""
    spoofed: bool
    protocol: str
    destination: str
    port: int | None


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def open_log() -> socket.socket:
    """Subscribe, in the calling thread's network namespace."""
    log = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER)
    bind, copy_headers = _attribute(1, b"\1"), _attribute(2, struct.pack("!IBx", _HEADER_BYTES, 2))
    send_each_at_once = _attribute(5, struct.pack("!I", 1))
    body = struct.pack("!BBH", socket.AF_UNSPEC, 0, LOG_GROUP) + bind + copy_headers + send_each_at_once
    log.send(struct.pack("IHHII", 16 + len(body), _CONFIGURE, 5, 0, 0) + body)
    (code,) = struct.unpack_from("i", log.recv(4096), 16)
    if code:
        log.close()
        raise OSError(-code, f"subscribing to the firewall's log: {os.strerror(-code)}")
    return log


def _parts(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position + header.size <= len(data):
        length, kind = header.unpack_from(data, position)
        yield kind, data[position + header.size : position + length]
        position += max(header.size, length + -length % 4)


def parse_drops(data: bytes) -> Iterator[Drop]:
    for kind, message in _parts(data, struct.Struct("IH10x")):
        attributes = dict(_parts(message[4:], struct.Struct("HH"))) if kind == _PACKET else {}
        packet, mac = attributes.get(_PAYLOAD, b""), attributes.get(_HARDWARE_ADDRESS, b"")[4:10]
        if len(packet) < 20 or len(mac) < 6:
            continue
        ports = packet[(packet[0] & 15) * 4 :]
        port = int.from_bytes(ports[2:4]) if packet[9] in (6, 17) and len(ports) >= 4 else None
        spoofed = attributes.get(_PREFIX, b"").startswith(SPOOFED.encode())
        protocol = _PROTOCOLS.get(packet[9], str(packet[9]))
        yield Drop(socket.inet_ntoa(mac[2:]), spoofed, protocol, socket.inet_ntoa(packet[16:20]), port)


class DropWatcher:
    def __init__(
        self, log: socket.socket, identify: Callable[[str], dict[str, Any]], note: Callable[[AnyEvent], None]
    ) -> None:
        self._log = log
        self._identify = identify
        self._note = note
        self._folders: dict[str | None, Folder] = {}
        self._stopped = False
        self.recent: dict[str | None, deque[Dropped]] = {}
        in_background(self._watch)

    def stop(self) -> None:
        self._stopped = True

    def _watch(self) -> None:
        self._log.settimeout(1)
        flushed_at = time.monotonic()
        with self._log:
            while not self._stopped:
                try:
                    for drop in parse_drops(self._log.recv(1 << 16)):
                        self._record(drop)
                except OSError as error:
                    if not isinstance(error, TimeoutError) and error.errno != errno.ENOBUFS:
                        raise
                if time.monotonic() - flushed_at > FOLD_SECONDS or self._stopped:
                    flushed_at = time.monotonic()
                    for folder in self._folders.values():
                        folder.flush()

    def _record(self, drop: Drop) -> None:
        identity, now = self._identify(drop.sender), time.monotonic()
        workspace_id = identity.get("workspace_id")
        if workspace_id not in self._folders:
            self._folders[workspace_id] = Folder(self._note, DropFlood(**identity), now)
        folder = self._folders[workspace_id]
        if not folder.absorbs(drop, "deny", now):
            event = PacketDropped(
                **identity,
                outcome="deny",
                reason=_FORGED if drop.spoofed else why_dropped(drop.protocol, drop.destination, drop.port),
                protocol=drop.protocol,
                destination=drop.destination,
                port=drop.port,
            )
            folder.write(drop, event)
            recent = self.recent.setdefault(workspace_id, deque(maxlen=_REMEMBERED))
            recent.append(Dropped(time.time(), drop.protocol, drop.destination, drop.port))
