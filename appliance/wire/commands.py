"""The caller's side of running a command in a workspace."""

import os
import select
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Self

from appliance.errors import Unavailable
from appliance.wire import hostd

READ_BYTES = 1 << 18
ASK_SECONDS = 0.5
LINGER_SECONDS = 0.25
LINGER_BYTES = 2 << 20
"""After a command ends, what it left in the background is read for this long, or this much."""

Sink = Callable[[bytes], object]


def write_all(descriptor: int, data: bytes) -> None:
    unwritten = memoryview(data)
    while unwritten:
        try:
            unwritten = unwritten[os.write(descriptor, unwritten) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


class Command:
    def __init__(self, request: hostd.Exec) -> None:
        self.streams: list[int] = []
        self._channel = hostd.HOSTD.connect(hostd.Done | hostd.Exited, timeout=60)
        try:
            reply = hostd.HOSTD.request(self._channel, request, received=self.streams)
        except BaseException:
            self._channel.connection.close()
            raise
        self._exited = reply if isinstance(reply, hostd.Exited) else None
        self._on_terminal = request.terminal is not None
        self._outputs = self.streams[0 if self._on_terminal else 1 :]

    def feed(self, chunks: Iterable[bytes]) -> None:
        """Send input from a thread, since a command may read it slowly or never."""

        def copy(stdin: int) -> None:
            with suppress(OSError):
                for chunk in chunks:
                    write_all(stdin, chunk)
            os.close(stdin)

        if self.streams:
            stdin = os.dup(self.streams[0]) if self._on_terminal else self.streams[0]
            threading.Thread(target=copy, args=[stdin], daemon=True).start()

    def signal(self, number: int) -> bool:
        """Return whether it could be passed on, which it cannot once the command has ended or hostd restarted."""
        with suppress(OSError):
            self._channel.send(hostd.Signal(number))
            return True
        return False

    def follow(
        self, sinks: Sequence[Sink], seconds: float | None = None, still: Callable[[], object] | None = None
    ) -> hostd.Exited:
        """Pass output to the sinks until the command ends. A sink that raises BrokenPipeError passes that on.

        `still` is called twice a second, and raises if the command may not go on.
        """
        by_stream = dict(zip(self._outputs, sinks, strict=False))
        poller = select.poll()
        for descriptor in (*by_stream, self._channel.connection.fileno()):
            poller.register(descriptor, select.POLLIN)
        deadline = None if seconds is None else time.monotonic() + seconds
        linger, lingered_bytes = LINGER_SECONDS, 0
        awaiting_exit, asked = not self._exited, time.monotonic()
        while awaiting_exit or (self._outputs and linger > 0 and lingered_bytes < LINGER_BYTES):
            began = time.monotonic()
            if deadline and began > deadline and not self._exited:
                raise TimeoutError
            if still and began - asked >= ASK_SECONDS:
                asked = began
                still()
            ready = poller.poll(
                1000 * (linger if self._exited else ASK_SECONDS) if self._exited or deadline or still else None
            )
            linger -= time.monotonic() - began if self._exited else 0
            for descriptor, _ in ready:
                if descriptor not in by_stream:
                    poller.unregister(descriptor)
                    awaiting_exit = False
                    # The streams do not pass through hostd, so a shell outlives its restart.
                    with suppress(OSError):
                        self._exited = self._channel.receive()
                elif size := _copy(descriptor, by_stream[descriptor]):
                    lingered_bytes += size if self._exited else 0
                else:
                    poller.unregister(descriptor)
                    self._outputs.remove(descriptor)
                    os.close(descriptor)
        if not self._exited:
            raise Unavailable("hostd restarted while the command ran, so its exit status is not known")
        return self._exited

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._channel.connection.close()
        for descriptor in self._outputs:
            os.close(descriptor)


def _copy(stream: int, sink: Sink) -> int:
    """Return how much was copied: nothing once either side has closed."""
    try:
        data = os.read(stream, READ_BYTES)
    except OSError:
        return 0  # How a terminal says that its last user has gone.
    try:
        sink(data)
    except BrokenPipeError:
        return 0
    except OSError as error:
        raise Unavailable(f"cannot write the command's output: {error.strerror}") from error
    return len(data)
