"""One SSH channel: its windows, and the descriptors in the workspace that it is bridged to."""

import fcntl
import os
import select
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import paramiko
from paramiko.common import (
    MSG_CHANNEL_CLOSE,
    MSG_CHANNEL_DATA,
    MSG_CHANNEL_EOF,
    MSG_CHANNEL_EXTENDED_DATA,
    MSG_CHANNEL_OPEN_SUCCESS,
    MSG_CHANNEL_WINDOW_ADJUST,
)

from appliance.audit.events import Outcome
from appliance.audit.events.attach import ChannelClosed, ChannelOpened
from appliance.errors import ApplianceError, Conflict
from appliance.wire import audit
from daemons.attach.transfers import Watcher
from daemons.attach.transport import packed
from daemons.attach.visit import CHANNELS, UNREAD, milliseconds_since

if TYPE_CHECKING:
    from daemons.attach.connection import Connection

WINDOW = 2 << 20
LARGEST_DATA = 1 << 17
PACKETS_PER_READ = 8
BUSY_PIPE_BYTES = 1 << 19
_BUSY_AFTER_BYTES = 1 << 20
_STDERR = 1

T = TypeVar("T")


class Channel:
    def __init__(self, connection: "Connection", number: int, theirs: int, window: int, packet_bytes: int) -> None:
        self.number, self.theirs = number, theirs
        self.open, self._holders = True, 1
        self._connection, self._loop, self._visit = connection, connection.loop, connection.visit
        self._transport = connection.transport
        self._their_window, self._packet_bytes = window, min(packet_bytes, LARGEST_DATA)
        self._our_window, self._uncredited = WINDOW, 0
        self._sources: dict[int, bytes] = {}
        """Each descriptor that is read, with how its messages start."""
        self._sink: int | None = None
        self._input = bytearray()
        self._bridged = self._input_ended = self._told_closed = self._cut_short = self._busy = False
        self._last_reads = False
        """The sources end as soon as they have nothing to give."""
        self._watcher: Watcher | None = None
        self._recorded: dict[str, Any] | None = None
        self._began, self._bytes_in, self._bytes_out = time.monotonic(), 0, 0
        self._status: int | None = None

    def send(self, kind: int, *fields: bool | int | str | bytes) -> None:
        if not self._told_closed:
            self._transport.send(packed(kind, self.theirs, *fields))

    def confirm(self) -> None:
        self.send(MSG_CHANNEL_OPEN_SUCCESS, self.number, WINDOW, LARGEST_DATA)

    def _begin(self, work: Callable[[], T], then: Callable[[T | ApplianceError], None], **fields: Any) -> None:
        """Record the channel, and only then reach into the workspace."""
        self._recorded = about = self._visit.about | fields | {"channel": self.number}

        def recorded_work() -> T:
            audit.record(ChannelOpened(**about, outcome="allow"))
            if not self.open:
                raise Conflict("the channel was closed before its turn")
            return work()

        def done(result: T | ApplianceError) -> None:
            self._let_go()
            then(result)

        self._holders += 1
        self._loop.offload(recorded_work, done)

    def _let_go(self) -> None:
        """A channel counts against its person until it is closed and no work for it is waiting."""
        self._holders -= 1
        if not self._holders:
            self._visit.shares.give_back(self._visit.actor, CHANNELS)

    def _bridge(self, sink: int, output: int, errors: int | None = None) -> None:
        self._sink, self._bridged = sink, True
        self._sources[output] = packed(MSG_CHANNEL_DATA, self.theirs)
        if errors is not None:
            self._sources[errors] = packed(MSG_CHANNEL_EXTENDED_DATA, self.theirs, _STDERR)
        for descriptor in (sink, *self._sources):
            os.set_blocking(descriptor, False)
        self.resume()
        self._write()

    def request(self, kind: str, message: paramiko.Message) -> bool:
        return False

    def take(self, data: bytes) -> None:
        if len(data) > self._our_window:
            raise paramiko.SSHException("the client sent more than its window allows")
        self._visit.shares.take(self._visit.actor, UNREAD, len(data))
        self._our_window -= len(data)
        self._bytes_in += len(data)
        self._input += data
        if self._watcher:
            self._watcher.inbound(data)
        self._loop.soon(self._write)

    def end_input(self) -> None:
        self._input_ended = True
        self._loop.soon(self._write)

    def _write(self) -> None:
        if not (self._bridged and self.open):
            return
        try:
            taken = os.write(self._sink, self._input) if self._input and self._sink is not None else len(self._input)
        except BlockingIOError:
            taken = 0
        except OSError:
            taken = len(self._input)
            self._close_sink()
        del self._input[:taken]
        self._credit(taken)
        if self._input and self._sink is not None:
            self._loop.watch(self._sink, self._write, select.EPOLLOUT)
            return
        if self._input_ended:
            self._close_sink()
        if self._sink is not None:
            self._loop.unwatch(self._sink)
        elif self._cut_short:
            self.close()
        else:
            self._settle()

    def _credit(self, size: int) -> None:
        self._visit.shares.give_back(self._visit.actor, UNREAD, size)
        self._uncredited += size
        if self._uncredited >= WINDOW // 4:
            self.send(MSG_CHANNEL_WINDOW_ADJUST, self._uncredited)
            self._our_window += self._uncredited
            self._uncredited = 0
        self._widen_if_busy()

    def _widen_if_busy(self) -> None:
        if not self._busy and self._bytes_in + self._bytes_out > _BUSY_AFTER_BYTES:
            self._busy = True
            for descriptor in filter(None, [self._sink, *self._sources]):
                with suppress(OSError):  # It may be no pipe.
                    fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, BUSY_PIPE_BYTES)

    def _close_sink(self) -> None:
        if self._sink is not None:
            self._loop.release(self._sink)
            self._sink = None

    def grant(self, size: int) -> None:
        self._their_window += size
        self._loop.soon(self.resume)

    def resume(self) -> None:
        for descriptor in list(self._sources):
            self._loop.watch(descriptor, partial(self._read, descriptor))
            if self._last_reads:
                self._read(descriptor)

    def _read(self, descriptor: int) -> None:
        if not (self._their_window and self._transport.flowing):
            self._loop.unwatch(descriptor)
            if self._their_window:
                self._connection.stalled.add(self)
            return
        size, start = self._packet_bytes, self._sources[descriptor]
        try:
            data = os.read(descriptor, min(self._their_window, PACKETS_PER_READ * size))
        except BlockingIOError:
            if not self._last_reads:
                return
            data = b""
        except OSError:
            data = b""  # How a terminal says that its last user has gone.
        if not data:
            self._close_source(descriptor)
            return
        self._their_window -= len(data)
        self._bytes_out += len(data)
        if self._watcher and start[0] == MSG_CHANNEL_DATA:
            self._watcher.outbound(data)
        whole = memoryview(data)
        for at in range(0, len(data), size):
            piece = whole[at : at + size]
            self._transport.send(b"".join((start, len(piece).to_bytes(4), piece)))
        self._widen_if_busy()
        if self._last_reads:
            self._loop.soon(self.resume)

    def _close_source(self, descriptor: int) -> None:
        del self._sources[descriptor]
        self._loop.release(descriptor)
        if not self._sources:
            self._output_ended()

    def _output_ended(self) -> None:
        self.send(MSG_CHANNEL_EOF)
        self._settle()

    def _settle(self) -> None:
        """Close, if nothing is left to do."""

    def _say(self, text: str) -> None:
        if line := f"appliance: {text}\r\n".encode()[: min(self._their_window, self._packet_bytes)]:
            self._their_window -= len(line)
            self.send(MSG_CHANNEL_EXTENDED_DATA, _STDERR, line)

    def revise(self) -> None:
        """The admission has changed."""

    def closed_by_client(self) -> None:
        """A client takes our answer to mean that its input has arrived, and may leave.

        One that has had all the output closes without waiting for the exit status, which it still expects.
        """
        self._cut_short |= bool(self._sources)
        self._input_ended = True
        self._drop_sources()
        if self._bridged:
            self._write()
        else:
            self.close()

    def _drop_sources(self) -> None:
        while self._sources:
            self._loop.release(self._sources.popitem()[0])

    def close(self, outcome: Outcome = "ok", reason: str = "") -> None:
        if not self.open:
            return
        self.send(MSG_CHANNEL_CLOSE)
        self.open, self._told_closed = False, True
        self._drop_sources()
        self._close_sink()
        self._connection.forget(self)
        self._visit.shares.give_back(self._visit.actor, UNREAD, len(self._input))
        self._let_go()
        self._input.clear()
        if self._watcher:
            self._watcher.close()
        if self._recorded:
            self._visit.notes.add(
                ChannelClosed(
                    **self._recorded,
                    outcome=outcome,
                    reason=reason,
                    status=self._status,
                    bytes_in=self._bytes_in,
                    bytes_out=self._bytes_out,
                    duration_ms=milliseconds_since(self._began),
                )
            )
