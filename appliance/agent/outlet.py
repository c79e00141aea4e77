"""Standard output and error, written in a thread, so that a reader that stalls holds up no timeout and no signal."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from io import RawIOBase

OUT, ERR = 1, 2
_GRACE_SECONDS, _STEP_SECONDS = 2.0, 0.05


class Outlet:
    def __init__(self) -> None:
        self.failure: OSError | None = None
        """Why standard output takes no more."""
        self.on_failure: Callable[[], object] = lambda: None
        """Called in the writing thread."""
        self._waiting: deque[tuple[int, bytes]] = deque()
        self._news = threading.Semaphore(0)
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def write(self, stream: int, data: bytes) -> None:
        self._waiting.append((stream, data))
        self._news.release()

    async def close(self, hurried: Callable[[], object] = bool) -> None:
        """Waits for the reader, but only briefly once `hurried`."""
        self._news.release()
        self._thread.join(_STEP_SECONDS)
        grace = _GRACE_SECONDS
        while self._thread.is_alive() and grace > 0:
            await asyncio.sleep(_STEP_SECONDS)
            grace -= _STEP_SECONDS if hurried() else 0

    def _work(self) -> None:
        # Not sys.stdout, whose lock a thread that is still writing would hold as the interpreter ends.
        with open(OUT, "wb", 0, closefd=False) as out, open(ERR, "wb", 0, closefd=False) as err:
            while self._news.acquire() and self._waiting:
                stream, data = self._waiting.popleft()
                if stream == OUT and not self.failure:
                    try:
                        _write_all(out, data)
                    except OSError as error:
                        self.failure = error
                        with suppress(RuntimeError):  # The loop has ended.
                            self.on_failure()
                        if not isinstance(error, BrokenPipeError):
                            stream, data = ERR, f"Error: cannot write to standard output: {error.strerror}\n".encode()
                if stream == ERR:
                    with suppress(OSError):
                        _write_all(err, data)


def _write_all(file: RawIOBase, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        if not (written := file.write(rest)):
            time.sleep(_STEP_SECONDS)  # The stream is full, and whoever gave it made it non-blocking.
        rest = rest[written or 0 :]
