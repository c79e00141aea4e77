"""A channel to a port on the workspace's own loopback, or to a unix socket in it."""

import os
import socket
from contextlib import suppress
from functools import partial

import paramiko
from paramiko.common import (
    MSG_CHANNEL_OPEN_FAILURE,
    OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED,
    OPEN_FAILED_CONNECT_FAILED,
)

from appliance.errors import ApplianceError, Forbidden
from appliance.wire import hostd
from appliance.wire.door import Admission
from daemons.attach.channel import Channel

LONGEST_PATH = 4096
_LOOPBACK = ("localhost", "127.0.0.1", "::1", "[::1]", "0.0.0.0", "::")


def to_port(admission: Admission, message: paramiko.Message) -> hostd.Dial:
    host, port = message.get_string()[:256].decode(errors="replace"), message.get_int()
    name = admission.workspace
    if host.lower().removesuffix(".") not in (*_LOOPBACK, name, f"{name}.appliance"):
        raise Forbidden(f"a forward reaches only the workspace's own localhost, not {host!r} port {port}")
    return hostd.Dial(admission.ticket.workspace_id, port)


def to_socket(admission: Admission, message: paramiko.Message) -> hostd.Dial:
    with suppress(UnicodeDecodeError):
        if 0 < len(path := message.get_string().decode()) < LONGEST_PATH:
            return hostd.Dial(admission.ticket.workspace_id, path=path)
    raise Forbidden(f"a socket's path is UTF-8 text of up to {LONGEST_PATH} characters")


class Forward(Channel):
    _socket: socket.socket | None = None

    def dial(self, target: hostd.Dial) -> None:
        where = {"kind": "socket", "path": target.path} if target.path else {"kind": "forward", "port": target.port}
        self._begin(partial(hostd.dial, target), self._dialled, **where)

    def _dialled(self, result: socket.socket | ApplianceError) -> None:
        if isinstance(result, ApplianceError):
            denied = isinstance(result, Forbidden)
            code = OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED if denied else OPEN_FAILED_CONNECT_FAILED
            self.send(MSG_CHANNEL_OPEN_FAILURE, code, str(result), "")
            self._told_closed = True
            self.close("deny" if denied else "error", str(result))
        elif self.open:
            self._socket = result
            self.confirm()
            self._bridge(os.dup(result.fileno()), os.dup(result.fileno()))
        else:
            result.close()

    def _close_sink(self) -> None:
        super()._close_sink()
        if self._socket:
            with self._socket, suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
            self._socket = None

    def _settle(self) -> None:
        if self._sink is None and not self._sources:
            self.close()
