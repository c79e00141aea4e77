"""The gateways' listening sockets. hostd keeps each one, so connections queue while a daemon restarts."""

import socket
import threading
from contextlib import suppress

from appliance.addresses import DNS_PORT, GATEWAY, PROXY_PORT, TRANSPARENT_PORT
from appliance.wire.codec import Channel
from appliance.wire.hostd import Listeners

# name: (daemon, type, port)
_LISTENERS = {
    "dns-udp": ("dns", socket.SOCK_DGRAM, DNS_PORT),
    "dns-tcp": ("dns", socket.SOCK_STREAM, DNS_PORT),
    "proxy": ("egress", socket.SOCK_STREAM, PROXY_PORT),
    "transparent": ("egress", socket.SOCK_STREAM, TRANSPARENT_PORT),
}
_BACKLOG = 4096
_SEND_SECONDS = 2


def open_listeners() -> dict[str, socket.socket]:
    """Open them in the calling thread's network namespace."""
    opened = {}
    for name, (_, kind, port) in _LISTENERS.items():
        listener = opened[name] = socket.socket(socket.AF_INET, kind | socket.SOCK_NONBLOCK)
        # After hostd restarts, the daemons still hold the old ones until they are handed these.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        listener.bind((GATEWAY, port))
        if kind == socket.SOCK_STREAM:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            listener.listen(_BACKLOG)
    return opened


class HandOver:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[str, dict[str, socket.socket]] = {}
        self._watchers: dict[Channel, str] = {}

    def replace(self, org_id: str, listeners: dict[str, socket.socket]) -> None:
        """With none, the organisation is withdrawn."""
        with self._lock:
            for old in self._open.pop(org_id, {}).values():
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
        listeners = self._open.get(org_id, {})
        names = [name for name in listeners if _LISTENERS[name][0] == self._watchers[channel]]
        try:
            channel.send(Listeners(org_id, names), [listeners[name].fileno() for name in names])
        except OSError:
            # It reconnects, and is then sent everything.
            with suppress(OSError):
                channel.connection.shutdown(socket.SHUT_RDWR)
