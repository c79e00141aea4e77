"""Carrying a tunnel's bytes. Small exchanges are copied; bulk is spliced, and never enters this process."""

import fcntl
import os
import socket
from collections.abc import Callable
from contextlib import suppress

from daemons.common.sockets import READ_BYTES, Endpoint

PIPE_BYTES = 1 << 20
MOST_PIPES = 48
"""An unprivileged user gets 64 MB of pipes by default."""
PIPES_PER_WORKSPACE = 8
WIDE_FLOWS_PER_WORKSPACE = 32
NARROW_BYTES = 1 << 16
"""The socket buffers of further large transfers. Left to grow, they would use up the host's TCP memory."""
_SPLICE = os.SPLICE_F_MOVE | os.SPLICE_F_NONBLOCK

Pipe = tuple[int, int]


class PipePool:
    def __init__(self) -> None:
        self.idle: list[Pipe] = []
        self.made = 0


class Buffers:
    """One workspace's share of the kernel's memory. A pipe is held only while a slow reader leaves bytes in it."""

    def __init__(self, pool: PipePool) -> None:
        self._pool = pool
        self._held = 0
        self.wide_flows = 0

    def take(self) -> Pipe | None:
        pool = self._pool
        if self._held >= PIPES_PER_WORKSPACE or not (pool.idle or pool.made < MOST_PIPES):
            return None
        if not pool.idle:
            pool.idle.append(os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC))
            pool.made += 1
            with suppress(PermissionError):
                fcntl.fcntl(pool.idle[-1][1], fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        self._held += 1
        return pool.idle.pop()

    def give_back(self, pipe: Pipe) -> None:
        self._held -= 1
        self._pool.idle.append(pipe)

    def discard(self, pipe: Pipe) -> None:
        """For a pipe that still holds bytes, which must never reach another tunnel."""
        self._held -= 1
        self._pool.made -= 1
        os.close(pipe[0])
        os.close(pipe[1])


def narrow(source: Endpoint, sink: Endpoint) -> None:
    source.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, NARROW_BYTES)
    sink.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, NARROW_BYTES)


class Flow:
    """One direction of a tunnel. It reads only when all that it last read is written."""

    def __init__(self, source: Endpoint, sink: Endpoint, buffers: Buffers, done: Callable[["Flow"], None]) -> None:
        self.source = source
        self.sink = sink
        self._buffers = buffers
        self._done = done
        self._bulk = self._wide = False
        self._pipe: Pipe | None = None
        self._piped = 0
        self._unsent = b""
        self._carried_at_rest = self._carried_at_tick = 0
        self.carried = 0
        self.ended = False
        self.read_error: OSError | None = None
        self.write_error: OSError | None = None

    def start(self, already_read: bytes = b"") -> None:
        self._unsent = already_read
        self._write()

    def _read(self) -> None:
        try:
            if self._bulk and (pipe := self._buffers.take()):
                try:
                    size = self._piped = os.splice(self.source.number, pipe[1], PIPE_BYTES, flags=_SPLICE)
                finally:
                    if self._piped:
                        self._pipe = pipe
                    else:
                        self._buffers.give_back(pipe)
            else:
                self._unsent = self.source.socket.recv(READ_BYTES)
                size = len(self._unsent)
                if not self._bulk and self.carried + size - self._carried_at_rest > READ_BYTES:
                    self._become_bulk()
        except BlockingIOError:
            return
        except OSError as error:
            size, self.read_error = 0, error
        if size:
            self._write()
            return
        self.ended = True
        self.source.on_readable = None
        self._done(self)

    def _become_bulk(self) -> None:
        self._bulk = True
        self._wide = self._buffers.wide_flows < WIDE_FLOWS_PER_WORKSPACE
        self._buffers.wide_flows += self._wide
        if not self._wide:
            narrow(self.source, self.sink)

    def _write(self) -> None:
        try:
            if self._pipe:
                sent = os.splice(self._pipe[0], self.sink.number, self._piped, flags=_SPLICE)
                self.carried += sent
                self._piped -= sent
                if not self._piped:
                    self._buffers.give_back(self._pipe)
                    self._pipe = None
            elif self._unsent:
                sent = self.sink.socket.send(self._unsent)
                self.carried += sent
                self._unsent = self._unsent[sent:]
        except BlockingIOError:
            pass
        except OSError as error:
            self.ended, self.write_error = True, error
            self.release()
            # Its source may not read what is still on the way to it until it has finished sending.
            self.source.when_readable(self._discard)
            self._done(self)
            return
        if self._pipe or self._unsent:
            self.source.on_readable = None
            self.sink.when_writable(self._write)
        else:
            self.source.when_readable(self._read)

    def _discard(self) -> None:
        with suppress(OSError):
            if self.source.socket.recv(READ_BYTES):
                return
        self.source.on_readable = None

    def tick(self) -> None:
        """An idle connection in a client's pool must not keep a wide place from a transfer that needs it."""
        if self._wide and self.carried == self._carried_at_tick and not (self._pipe or self._unsent):
            self.release()
            self._bulk, self._carried_at_rest = False, self.carried
        self._carried_at_tick = self.carried

    def release(self) -> None:
        self._buffers.wide_flows -= self._wide
        self._wide = False
        if self._pipe:
            self._buffers.discard(self._pipe)
            self._pipe = None
