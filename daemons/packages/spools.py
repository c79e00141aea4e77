"""Holding a body that must be whole before it is judged, and doing the slow work on it off the reactor's thread."""

import shutil
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, TypeVar

from twisted.internet.defer import Deferred, DeferredSemaphore

from appliance.config import GIB, MIB
from appliance.errors import Invalid, Unavailable
from daemons.common.links import Reactor
from daemons.common.offloading import in_thread
from daemons.common.streams import BUFFERED_BYTES

LEFT_FREE_BYTES = GIB
"""The record and the state are on the same disk."""
SMALL_BYTES = 1 << 14
"""Work on less than this costs less than a thread."""
JOBS_AT_ONCE = 2

T = TypeVar("T")


def has_room(folder: Path) -> bool:
    return shutil.disk_usage(folder).free > LEFT_FREE_BYTES


async def pieces_of(file: IO[bytes], span: range) -> AsyncIterator[bytes]:
    file.seek(span.start)
    for start in span[::BUFFERED_BYTES]:
        size = min(BUFFERED_BYTES, span.stop - start)
        if len(piece := file.read(size)) < size:
            raise Unavailable("a file on the host was cut short")
        yield piece


class Spools:
    def __init__(self, reactor: Reactor, folder: Path) -> None:
        self._reactor = reactor
        self._folder = folder
        self._jobs = DeferredSemaphore(JOBS_AT_ONCE)

    def new(self) -> IO[bytes]:
        return SpooledTemporaryFile(MIB, dir=str(self._folder))

    async def fill(self, spool: IO[bytes], pieces: AsyncIterator[bytes], limit: int) -> int:
        """Return its size, and leave it at its start."""
        size = 0
        async for piece in pieces:
            if (size := size + len(piece)) > limit:
                raise Invalid(f"the content is over the limit of {limit >> 20} MB")
            if size > MIB and not has_room(self._folder):
                raise Unavailable("the host's disk is nearly full")
            spool.write(piece)
        spool.seek(0)
        return size

    async def work(self, size: int, turn: DeferredSemaphore, job: Callable[[], T]) -> T:
        if size < SMALL_BYTES:
            return job()
        done: Deferred[T] = Deferred()
        # A caller that gives up does not end its turn: the thread is still at work.
        turn.run(self._jobs.run, in_thread, self._reactor, job).chainDeferred(done)
        return await done
