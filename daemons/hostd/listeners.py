"""The gateways' and brokers' listening sockets. hostd keeps each one, so connections queue while a daemon restarts."""

import ctypes
import os
import socket
import struct
import threading
from contextlib import suppress
from pathlib import Path

from appliance.addresses import BROKER_ADDRESS, DNS_PORT, GATEWAY, GIT_PORT, MODEL_PORT, PROXY_PORT, TRANSPARENT_PORT
from appliance.paths import CHAT_MODEL_SOCKETS, GH_SOCKET_NAME
from appliance.wire.codec import Channel
from appliance.wire.hostd import Listeners
from daemons.common.process import listen, uid_of

DNS_QUEUES = 16
"""A workspace that floods the filter overflows only the queue that its address selects."""

# name: (daemon, type, port, how many)
_LISTENERS = {
    "dns-udp": ("dns", socket.SOCK_DGRAM, DNS_PORT, DNS_QUEUES),
    "dns-tcp": ("dns", socket.SOCK_STREAM, DNS_PORT, 1),
    "proxy": ("egress", socket.SOCK_STREAM, PROXY_PORT, 1),
    "transparent": ("egress", socket.SOCK_STREAM, TRANSPARENT_PORT, 1),
}
_DAEMON_OF = {name: each[0] for name, each in _LISTENERS.items()} | {
    "git": "git",
    "gh": "git",
    "model": "model",
    "https": "frontdoor",
    "http": "frontdoor",
}
BACKLOG = 4096
_SEND_SECONDS = 2
_SO_ATTACH_REUSEPORT_CBPF = 51
_SOURCE_ADDRESS = (-0x100000 + 12) % (1 << 32)
# Classic BPF: load the source address, take it modulo the number of queues, and return that.
_BY_SOURCE = [(0x20, 0, 0, _SOURCE_ADDRESS), (0x94, 0, 0, DNS_QUEUES), (0x16, 0, 0, 0)]

Opened = list[tuple[str, socket.socket]]


def open_listeners() -> Opened:
    """Open them in the calling thread's network namespace."""
    return [
        (name, _open(kind, GATEWAY, port)) for name, (_, kind, port, count) in _LISTENERS.items() for _ in range(count)
    ]


def open_broker_listeners(runtime: Path) -> Opened:
    """In the calling thread's network namespace, which is a workspace's, and in that workspace's runtime folder."""
    opened = [("gh", listen(runtime / GH_SOCKET_NAME, 0o666))]
    for name, port in (("git", GIT_PORT), ("model", MODEL_PORT)):
        # While both hostd and the broker were down, the workspace may have taken the port, to its own loss alone.
        with suppress(OSError):
            opened.append((name, _open(socket.SOCK_STREAM, BROKER_ADDRESS, port)))
    return opened


def open_chat_listener(workspace_id: str) -> Opened:
    """The model proxy takes it for the workspace's own. It is on the host, so that the workspace cannot stand in."""
    CHAT_MODEL_SOCKETS.mkdir(exist_ok=True)
    CHAT_MODEL_SOCKETS.chmod(0o711)
    listener = listen(CHAT_MODEL_SOCKETS / workspace_id, 0o600)
    os.chown(CHAT_MODEL_SOCKETS / workspace_id, uid_of("chat"), -1)
    return [("model", listener)]


def _open(kind: socket.SocketKind, address: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET, kind | socket.SOCK_NONBLOCK)
    # After hostd restarts, the daemons still hold the old ones until they are handed these.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    listener.bind((address, port))
    if kind == socket.SOCK_STREAM:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        listener.listen(BACKLOG)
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

    def replace(self, owner_id: str, listeners: Opened) -> None:
        """With none, the organisation or workspace is withdrawn."""
        with self._lock:
            for _, old in self._open.pop(owner_id, []):
                old.close()
            if listeners:
                self._open[owner_id] = listeners
            for channel in self._watchers:
                self._send(channel, owner_id)

    def serve(self, channel: Channel, daemon: str) -> None:
        """Keep the daemon supplied until it hangs up."""
        channel.connection.settimeout(_SEND_SECONDS)
        with self._lock:
            self._watchers[channel] = daemon
            for owner_id in self._open:
                self._send(channel, owner_id)
        try:
            while True:
                with suppress(TimeoutError):
                    channel.receive()
        finally:
            with self._lock:
                del self._watchers[channel]

    def _send(self, channel: Channel, owner_id: str) -> None:
        own = [each for each in self._open.get(owner_id, []) if _DAEMON_OF[each[0]] == self._watchers[channel]]
        try:
            channel.send(Listeners(owner_id, [name for name, _ in own]), [listener.fileno() for _, listener in own])
        except OSError:
            # It reconnects, and is then sent everything.
            with suppress(OSError):
                channel.connection.shutdown(socket.SHUT_RDWR)
