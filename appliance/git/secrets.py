"""Looking for secrets, offline, in a process of its own: a scanner that hangs or crashes takes nothing with it."""

import socket
import subprocess
import sys
import threading
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from appliance.errors import Unavailable
from appliance.git.runner import Job, yield_to_daemons
from appliance.wire.codec import Channel, Message, decoder_for

PIECE_BYTES = 1 << 20
OVERLAP_BYTES = 1 << 15
"""Longer than any secret, so that one that lies across two pieces is whole in the second."""
ANSWER_SECONDS = 60
_PIECES_PER_TURN = 2000

K = TypeVar("K", bound=Hashable)


class Secret(msgspec.Struct, frozen=True):
    kind: str
    line: int
    value: str


class _Scan(Message):
    pieces: list[bytes]


class _Found(Message):
    secrets: list[list[Secret]]


class Scanner:
    """Callers take turns of about a megabyte, so a large push does not hold up a small one."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._turn = threading.Lock()
        self._queue = threading.Lock()
        self._worker: tuple[subprocess.Popen[bytes], Channel] | None = None

    def warm_up(self) -> None:
        """Compiling the rules takes seconds."""
        with suppress(Unavailable):
            self._ask([])

    def close(self) -> None:
        with self._turn:
            self._end_worker()

    def _end_worker(self) -> None:
        if self._worker:
            (process, channel), self._worker = self._worker, None
            channel.connection.close()
            process.kill()
            process.wait()

    def _start_worker(self) -> tuple["subprocess.Popen[bytes]", Channel]:
        ours, theirs = socket.socketpair()
        with theirs:
            command, root = [sys.executable, "-m", __name__, str(self._cache)], Path(__file__).parents[2]
            process = subprocess.Popen(command, stdin=theirs.fileno(), env={}, cwd=root)
        yield_to_daemons(process.pid)
        ours.settimeout(ANSWER_SECONDS)
        return process, Channel(ours, decoder_for(_Found))

    def _ask(self, pieces: list[bytes]) -> list[list[Secret]]:
        # Whoever waits holds the queue, so the one who has just had a turn cannot take the next too.
        with self._queue:
            self._turn.acquire()
        try:
            if self._worker and self._worker[0].poll() is not None:
                self._end_worker()
            self._worker = self._worker or self._start_worker()
            self._worker[1].send(_Scan(pieces))
            found: _Found = self._worker[1].receive()
            return found.secrets
        except OSError as error:
            self._end_worker()
            why = f"gave no answer in {ANSWER_SECONDS} s" if isinstance(error, TimeoutError) else "crashed"
            raise Unavailable(f"the secret scanner {why}") from error
        finally:
            self._turn.release()

    def scan(self, job: Job, pieces: Iterable[tuple[K, bytes]]) -> Iterator[tuple[K, Secret]]:
        """Pieces of one document follow each other, under the same key. A secret may be given twice."""
        for batch in _batches(_overlapping(pieces)):
            job.check()
            for (key, lines_before, _), secrets in zip(batch, self._ask([data for *_, data in batch]), strict=True):
                yield from ((key, Secret(each.kind, lines_before + each.line, each.value)) for each in secrets)


def _overlapping(pieces: Iterable[tuple[K, bytes]]) -> Iterator[tuple[K, int, bytes]]:
    last_key, last, lines_before = None, b"", 0
    for key, data in pieces:
        if key == last_key:
            lines_before += last.count(b"\n", 0, -OVERLAP_BYTES)
            data = last[-OVERLAP_BYTES:] + data
        else:
            lines_before = 0
        yield key, lines_before, data
        last_key, last = key, data


def _batches(pieces: Iterable[tuple[K, int, bytes]]) -> Iterator[list[tuple[K, int, bytes]]]:
    batch, size = [], 0
    for piece in pieces:
        batch.append(piece)
        size += len(piece[2])
        if size >= PIECE_BYTES or len(batch) >= _PIECES_PER_TURN:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _work(cache: str) -> None:
    import kingfisher_sdk

    # Given no policy it obeys no `ignore` comment, and no path is given, so none is exempt. It never validates.
    scanner = kingfisher_sdk.Scanner(kingfisher_sdk.Rules(cache_dir=cache))

    def secrets_in(data: bytes) -> list[Secret]:
        found = [each for each in scanner.scan(data) if each.visible]
        distinct = {each.secret: each for each in reversed(found)}
        return [
            Secret(each.rule_id.partition(".")[2], each.location["line"], value) for value, each in distinct.items()
        ]

    with Channel(socket.socket(fileno=0), decoder_for(_Scan)) as channel, suppress(ConnectionError):
        while True:
            channel.send(_Found(list(map(secrets_in, channel.receive().pieces))))


if __name__ == "__main__":
    _work(sys.argv[1])
