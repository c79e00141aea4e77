"""The gateways' listening sockets. hostd keeps each one, so connections queue while a daemon restarts."""

import ctypes
import socket
import struct
import threading
from contextlib import suppress

from appliance.addresses import DNS_PORT, GATEWAY, PROXY_PORT, TRANSPARENT_PORT
from appliance.wire.codec import Channel
from appliance.wire.hostd import Listeners

DNS_QUEUES = 16
"""A workspace that floods the filter overflows only the queue that its address selects."""

# name: (daemon, type, port, how many)
_LISTENERS = {
    "dns-udp": ("dns", socket.SOCK_DGRAM, DNS_PORT, DNS_QUEUES),
    "dns-tcp": ("dns", socket.SOCK_STREAM, DNS_PORT, 1),
    "proxy": ("egress", socket.SOCK_STREAM, PROXY_PORT, 1),
    "transparent": ("egress", socket.SOCK_STREAM, TRANSPARENT_PORT, 1),
}
_BACKLOG = 4096
_SEND_SECONDS = 2
_SO_ATTACH_REUSEPORT_CBPF = 51
_SOURCE_ADDRESS = (-0x100000 + 12) % (1 << 32)
# Classic BPF: load the source address, take it modulo the number of queues, and return that.
_BY_SOURCE = [(0x20, 0, 0, _SOURCE_ADDRESS), (0x94, 0, 0, DNS_QUEUES), (0x16, 0, 0, 0)]

Opened = list[tuple[str, socket.socket]]


def open_listeners() -> Opened:
    """Open them in the calling thread's network namespace."""
    return [(name, _open(kind, port)) for name, (_, kind, port, count) in _LISTENERS.items() for _ in range(count)]


def _open(kind: socket.SocketKind, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET, kind | socket.SOCK_NONBLOCK)
    # After hostd restarts, the daemons still hold the old ones until they are handed these.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    listener.bind((GATEWAY, port))
    if kind == socket.SOCK_STREAM:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        listener.listen(_BACKLOG)
    else:
        program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in _BY_SOURCE))
        described = struct.pack("HP", len(_BY_SOURCE), ctypes.addressof(program))
        listener.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_REUSEPORT_CBPF, described)
    return listener


class HandOver:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[str, Opened] = {}
        self._watchers: dict[Channel, str] = {}

    def replace(self, org_id: str, listeners: Opened) -> None:
        """With none, the organisation is withdrawn."""
        with self._lock:
            for _, old in self._open.pop(org_id, []):
                old.close()
            if listeners:
                self._open[org_id] = listeners
            for channel in self._watchers:
                self._send(channel, org_id)

    def serve(self, channel: Channel, daemon: str) -> None:
        """Keep the daemon supplied until it hangs up."""
        channel.connection.settimeout(_SEND_SECONDS)
        with self._lock:
            self._watchers[channel] = daemon
            for org_id in self._open:
                self._send(channel, org_id)
        try:
            while True:
                with suppress(TimeoutError):
                    channel.receive()
        finally:
            with self._lock:
                del self._watchers[channel]

    def _send(self, channel: Channel, org_id: str) -> None:
        own = [each for each in self._open.get(org_id, []) if _LISTENERS[each[0]][0] == self._watchers[channel]]
        try:
            channel.send(Listeners(org_id, [name for name, _ in own]), [listener.fileno() for _, listener in own])
        except OSError:
            # It reconnects, and is then sent everything.
            with suppress(OSError):
                channel.connection.shutdown(socket.SHUT_RDWR)
