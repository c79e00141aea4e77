"""Typed messages over unix sockets: a 32-bit length, then MessagePack. Descriptors travel with a frame."""

import os
import socket
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import msgspec

LARGEST_FRAME = 64 << 20
MOST_DESCRIPTORS = 8
_LENGTH = struct.Struct("!I")
_CREDENTIALS = struct.Struct("iII")

encode = msgspec.msgpack.Encoder().encode


class Message(msgspec.Struct, tag=True):
    pass


def framed(message: Message) -> bytes:
    body = encode(message)
    return _LENGTH.pack(len(body)) + body


def decoder_for(kinds: Any) -> "msgspec.msgpack.Decoder[Any]":
    return msgspec.msgpack.Decoder(kinds)


def _peer(connection: socket.socket) -> tuple[int, ...]:
    return _CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))


def peer_pid(connection: socket.socket) -> int:
    return _peer(connection)[0]


def peer_uid(connection: socket.socket) -> int:
    return _peer(connection)[1]


@contextmanager
def closing_all() -> Iterator[list[int]]:
    """A list for received descriptors. Those that are still in it at the end are closed."""
    descriptors: list[int] = []
    try:
        yield descriptors
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


class Channel:
    """The blocking end of a conversation. Every way of losing the peer is an OSError."""

    def __init__(self, connection: socket.socket, decoder: "msgspec.msgpack.Decoder[Any]") -> None:
        self.connection = connection
        self._decoder = decoder

    @classmethod
    def connect(cls, path: Path, decoder: "msgspec.msgpack.Decoder[Any]", timeout: float | None) -> Self:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(timeout)
            connection.connect(str(path))
        except OSError:
            connection.close()
            raise
        return cls(connection, decoder)

    def send(self, message: Message, descriptors: Sequence[int] = ()) -> None:
        frame = framed(message)
        sent = socket.send_fds(self.connection, [frame], descriptors) if descriptors else 0
        if sent < len(frame):
            self.connection.sendall(frame[sent:])

    def receive(self, descriptors: list[int] | None = None) -> Any:
        """Read one message. Descriptors that came with it are added to the list, or refused without one."""
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size, descriptors))
        if length > LARGEST_FRAME:
            raise ConnectionError(f"a message of {length} bytes is over the limit of {LARGEST_FRAME}")
        try:
            return self._decoder.decode(self._read(length, None))
        except msgspec.DecodeError as error:
            raise ConnectionError(f"unreadable message: {error}") from error

    def _read(self, size: int, descriptors: list[int] | None) -> bytearray:
        data = bytearray()
        while len(data) < size:
            if descriptors is None:
                part = self.connection.recv(min(size - len(data), 1 << 20))
            else:
                part, passed, _, _ = socket.recv_fds(self.connection, size - len(data), MOST_DESCRIPTORS)
                for descriptor in passed:
                    os.set_inheritable(descriptor, False)
                descriptors.extend(passed)
            if not part:
                raise ConnectionError("the peer closed the connection")
            data += part
        return data

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()
