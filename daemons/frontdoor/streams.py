"""A connection or pipe that keeps what it cannot send yet, and says so, so that its source can be paused."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from daemons.common.sockets import Endpoint, Poller
from daemons.common.wires import Wire

READ_BYTES = 1 << 18


def nothing(*_: object) -> None:
    pass


class Stream:
    """It reads once it is resumed. `on_end` is called once: at the end of its input, or when it breaks."""

    def __init__(self, poller: Poller, connection: socket.socket, wire: Wire | None = None) -> None:
        connection.setblocking(False)
        self.wire = wire or Wire(connection, READ_BYTES)
        self.on_data: Callable[[bytes], object] = nothing
        self.on_end: Callable[[], object] = nothing
        self.on_drained: Callable[[], object] = nothing
        self.broken = False
        self.open = True
        self._endpoint = Endpoint(poller, connection)
        self._endpoint.on_broken = self._break
        self._ended = self._backed_up = False
        self._queued = bytearray()
        self._unread = b""

    @property
    def backlog(self) -> int:
        return len(self.wire.unsent) + len(self._queued)

    def put_back(self, data: bytes) -> None:
        """What there was no time for. It is read again after others have had their turn."""
        self._unread = data
        self._endpoint.when_writable(self._writable)

    def resume(self) -> None:
        if not self._ended:
            self._endpoint.when_readable(self.read)
            if self._unread:
                self._endpoint.when_writable(self._writable)

    def pause(self) -> None:
        self._endpoint.on_readable = None

    def read(self) -> bool:
        """Return whether there was anything."""
        try:
            data, self._unread = self._unread or self.wire.read(), b""
        except OSError:
            # A failed handshake leaves an alert, which tells the client why.
            with suppress(OSError):
                self.wire.flush()
            self._break()
            return False
        if self.wire.unsent and not self._backed_up:
            self._flush()
        if data:
            self.on_data(data)
        elif data is not None:
            self._end()
        return bool(data)

    def _break(self) -> None:
        self.broken = True
        self._endpoint.unwatch()
        self._end()

    def _end(self) -> None:
        self.pause()
        if self.open and not self._ended:
            self._ended = True
            self.on_end()

    def write(self, *parts: bytes | memoryview) -> bool:
        """Return whether all is sent. If not, `on_drained` is called once it is."""
        if not self.open:
            return True
        if self._backed_up:
            # The wire would copy all that it holds for each write.
            self._queued += b"".join(parts)
            return False
        return self._flush(*parts)

    def _flush(self, *parts: bytes | memoryview) -> bool:
        try:
            if parts:
                self.wire.write(*parts)
            self.wire.flush()
        except OSError:
            # Reading tells of it, after whatever the peer said before it went.
            self.wire.unsent = memoryview(b"")
        self._backed_up = bool(self.wire.unsent)
        if self._backed_up:
            self._endpoint.when_writable(self._writable)
        return not self._backed_up

    def _writable(self) -> None:
        if self._backed_up and self._flush():
            queued, self._queued = self._queued, bytearray()
            if self._flush(memoryview(queued)):
                self.on_drained()
        if self._unread and self._endpoint.on_readable:
            self.read()

    def when_sent(self, then: Callable[[], object]) -> None:
        if self.wire.unsent and self.open:
            self.on_drained = then
        else:
            then()

    def shut(self) -> None:
        """Say that nothing more will be sent."""
        if self.open:
            with suppress(OSError):
                self.wire.say_goodbye()
                self._endpoint.socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._release()
        self._endpoint.close()

    def abort(self) -> None:
        """What the kernel still holds is thrown away, and the peer cannot take a cut stream for a whole one."""
        self._release()
        self._endpoint.abort()

    def _release(self) -> None:
        # hostd may still hold its copy of the descriptor, and closing ours would then leave it in the epoll set.
        self._endpoint.unwatch()
        self.open = False
        self.on_data = self.on_end = self.on_drained = nothing


def join(source: Stream, sink: Stream) -> None:
    def carry(data: bytes) -> None:
        if not sink.write(data):
            source.pause()

    source.on_data, sink.on_drained = carry, source.resume
    source.resume()


class _File:
    """A pipe or terminal, with as much of a socket's face as a stream uses."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def fileno(self) -> int:
        return self._descriptor

    def setblocking(self, blocking: bool) -> None:
        os.set_blocking(self._descriptor, blocking)

    def recv(self, size: int) -> bytes:
        return os.read(self._descriptor, size)

    def send(self, data: memoryview) -> int:
        return os.write(self._descriptor, data)

    def close(self) -> None:
        os.close(self._descriptor)


def over_file(poller: Poller, descriptor: int) -> Stream:
    return Stream(poller, cast(socket.socket, _File(descriptor)))
