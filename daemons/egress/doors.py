"""Accepting connections on a gateway's two listeners."""

import random
import socket
import struct
from contextlib import suppress

from appliance.policy.hosts import WEB_PORTS
from daemons.common.sockets import READ_BYTES
from daemons.common.tenants import Tenants
from daemons.egress.guest import Guest
from daemons.egress.reception import Reception
from daemons.egress.visit import Visit, in_http

ACCEPTS_PER_TURN = 8
REFUSAL_DELAY_SECONDS = (0.2, 1)
_SO_ORIGINAL_DST = 80


def _admit(guest: Guest, connection: socket.socket, speaks_http: bool) -> Visit | None:
    connection.setblocking(False)
    refusal = guest.too_many_open()
    if not refusal:
        return Visit(guest, connection)
    guest.record_refusal(None, None, refusal)

    def turn_away() -> None:
        guest.kept_waiting -= 1
        guest.proxy.connections -= 1
        with connection, suppress(OSError):
            if speaks_http:
                connection.send(in_http(429, refusal.reason))
                connection.recv(READ_BYTES)

    guest.kept_waiting += 1
    guest.proxy.connections += 1
    # A client that retries at once would fill the listener's queue, which its neighbours share.
    if guest.kept_waiting <= guest.proxy.limits.connections and guest.proxy.connections < guest.proxy.capacity:
        guest.proxy.reactor.callLater(random.uniform(*REFUSAL_DELAY_SECONDS), turn_away)
    else:
        turn_away()
    return None


def serve_proxy(tenants: Tenants[Guest], org_id: str, listener: socket.socket) -> bool:
    for _ in range(ACCEPTS_PER_TURN):
        try:
            connection, source = listener.accept()
        except OSError:
            return False
        if visit := _admit(tenants.at(org_id, source[0]), connection, speaks_http=True):
            Reception(visit).as_proxy()
    return True


def serve_transparent(tenants: Tenants[Guest], org_id: str, listener: socket.socket) -> bool:
    for _ in range(ACCEPTS_PER_TURN):
        try:
            connection, source = listener.accept()
        except OSError:
            return False
        try:
            port, packed = struct.unpack_from("!2xH4s", connection.getsockopt(socket.SOL_IP, _SO_ORIGINAL_DST, 16))
        except OSError:
            connection.close()
            continue
        guest = tenants.at(org_id, source[0])
        if visit := _admit(guest, connection, speaks_http=port == 80):
            host = guest.gateway.policy.service_hosts.get(socket.inet_ntoa(packed))
            if host and port not in WEB_PORTS:
                Reception(visit).by_address(host, port)
            else:
                Reception(visit).by_name(port)
    return True
