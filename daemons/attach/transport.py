"""SSH's transport layer: paramiko's key exchange and ciphers, run on the connection's own event loop.

paramiko's channels are not used. They take a thread each, and deadlock when one closes during a rekey.
"""

import os
import select
import socket
import struct
import threading
from base64 import b64decode
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, cast

import paramiko
from paramiko.common import AUTH_SUCCESSFUL, MSG_DISCONNECT
from paramiko.kex_curve25519 import KexCurve25519

from appliance.wire import hostd
from daemons.attach.loop import Handler, Loop

READ_BYTES = 1 << 19
LARGEST_PACKET = 1 << 18
CONGESTED_BYTES = 1 << 19
"""With this much unsent, channels stop reading."""
MOST_UNSENT = 4 << 20
MOST_BEFORE_AUTHENTICATION = 1 << 18
SIGNING_PATIENCE = 20
"""A rekey waits this long for a hostd that is being restarted."""
_BY_APPLICATION = 11
_NUMBER = struct.Struct("!I")


def packed(kind: int, *fields: bool | int | str | bytes) -> bytes:
    parts = [bytes([kind])]
    for field in fields:
        if isinstance(field, int):
            parts.append(bytes([field]) if isinstance(field, bool) else _NUMBER.pack(field))
        else:
            text = field.encode() if isinstance(field, str) else field
            parts += _NUMBER.pack(len(text)), text
    return b"".join(parts)


class HostKey(paramiko.Ed25519Key):
    """Its private half stays in hostd."""

    def __init__(self) -> None:
        super().__init__(data=b64decode(hostd.ask(hostd.ReadHostKey(), hostd.PublicHostKey).line.split()[1]))

    def sign_ssh_data(self, data: bytes, algorithm: str | None = None) -> paramiko.Message:
        signature = hostd.ask(hostd.SignKeyExchange(data), hostd.Signature, patience=SIGNING_PATIENCE)
        message = paramiko.Message()
        message.add(self.get_name(), signature.value)
        return message


class Wire:
    """What paramiko takes for a socket. While it waits in `recv`, the loop serves the channels."""

    def __init__(self, loop: Loop, connection: socket.socket, wait: Handler, drained: Handler) -> None:
        self.unsent = bytearray()
        self.received_bytes = self.sent_bytes = 0
        self._loop, self._wait, self._drained = loop, wait, drained
        connection.setblocking(False)
        self._reading = connection.detach()
        self._writing = os.dup(self._reading)
        self._received, self._taken = b"", 0
        self._ended = False
        loop.watch(self._reading, self._read)

    def _read(self) -> None:
        with suppress(BlockingIOError):
            self._received, self._taken = os.read(self._reading, READ_BYTES), 0
            self.received_bytes += len(self._received)
            self._ended |= not self._received

    def recv(self, size: int) -> bytes:
        if size > LARGEST_PACKET + 1024:
            raise paramiko.SSHException(f"a packet is over the limit of {LARGEST_PACKET} bytes")
        if self._taken == len(self._received):
            self._wait()
            if self._ended:
                return b""
            if self._taken == len(self._received):
                raise TimeoutError  # On which paramiko sees whether a rekey is due, and asks again.
        data = self._received[self._taken : self._taken + size]
        self._taken += len(data)
        return data

    def send(self, data: bytes) -> int:
        self.unsent += data
        self._loop.soon(self._flush)
        return len(data)

    def _flush(self) -> None:
        with suppress(BlockingIOError):
            sent = os.write(self._writing, self.unsent)
            self.sent_bytes += sent
            del self.unsent[:sent]
        if self.unsent:
            self._loop.watch(self._writing, self._flush, select.EPOLLOUT)
        else:
            self._loop.unwatch(self._writing)
        if len(self.unsent) < CONGESTED_BYTES:
            self._drained()

    def settimeout(self, _: float) -> None:
        pass

    def close(self) -> None:
        self._ended = True

    def release(self) -> None:
        with suppress(OSError):
            self.sent_bytes += os.write(self._writing, self.unsent)
        self._loop.release(self._reading)
        self._loop.release(self._writing)


class _Admitted(paramiko.ServerInterface):
    """The front door has checked who this is. The user's name is ignored: a workspace has one user."""

    def get_allowed_auths(self, username: str) -> str:
        return "none,publickey,password"

    def check_auth_none(self, username: str) -> int:
        return AUTH_SUCCESSFUL

    def check_auth_password(self, username: str, password: str) -> int:
        return AUTH_SUCCESSFUL

    def check_auth_publickey(self, username: str, key: paramiko.PKey) -> int:
        return AUTH_SUCCESSFUL


_Private: Any = paramiko.Transport


class Transport(_Private):  # type: ignore[misc]
    # The client picks from what is offered, and OpenSSH would pick CTR, which is several times slower.
    _preferred_ciphers = ("aes128-gcm@openssh.com", "aes256-gcm@openssh.com")
    _preferred_kex = ("curve25519-sha256", *(name for name in _Private._preferred_kex if "exchange" not in name))
    _kex_info = _Private._kex_info | {"curve25519-sha256": KexCurve25519}
    # OpenSSH's client says that its output has closed, as in `ssh HOST yes | head`, only to a server named so.
    _CLIENT_ID = "OpenSSH_compatible appliance"

    def __init__(
        self,
        wire: Wire,
        key: paramiko.PKey,
        handlers: Mapping[int, Callable[[paramiko.Message], None]],
        rekeyed: Handler,
    ) -> None:
        super().__init__(cast(socket.socket, wire), server_sig_algs=False)
        self._wire, self._rekeyed = wire, rekeyed
        self._held: list[bytes] = []
        self._held_bytes = 0
        self._handler_table.update(handlers)
        self.add_server_key(key)

    def serve(self) -> BaseException | None:
        """Return what ended the connection, unless the client said goodbye."""
        self.start_server(threading.Event(), _Admitted())
        # A channel that is cut must not look as if it had closed in good order.
        self.clear_to_send.clear()
        failure: BaseException | None = self.saved_exception
        return failure

    def start(self) -> None:
        try:
            self.run()
        finally:
            self.packetizer.complete_handshake()  # Its timer has a thread.

    @property
    def flowing(self) -> bool:
        return len(self._wire.unsent) < CONGESTED_BYTES and self.clear_to_send.is_set()

    def send(self, payload: bytes) -> None:
        """During a key exchange, nothing else may be sent."""
        if self.clear_to_send.is_set():
            self._send_message(paramiko.Message(payload))
        else:
            self._held.append(payload)
            self._held_bytes += len(payload) + 64

    def _parse_newkeys(self, message: paramiko.Message) -> None:
        super()._parse_newkeys(message)
        held, self._held, self._held_bytes = self._held, [], 0
        for payload in held:
            self.send(payload)
        self._rekeyed()

    def check_bounds(self) -> None:
        if len(self._wire.unsent) + self._held_bytes > MOST_UNSENT:
            raise paramiko.SSHException("the client asks for more than it reads")
        if not self.authenticated and self._wire.received_bytes > MOST_BEFORE_AUTHENTICATION:
            raise paramiko.SSHException("the client does not speak SSH")

    def say_goodbye(self, reason: str) -> None:
        self._send_message(paramiko.Message(packed(MSG_DISCONNECT, _BY_APPLICATION, reason, "")))
