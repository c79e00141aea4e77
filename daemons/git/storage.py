"""The broker's folder. It shares a disk with the state and the record, so it never takes the last of it."""

import os
import shutil
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp
from typing import IO

from appliance.config import GIB, MIB
from appliance.errors import Invalid, Unavailable
from appliance.git.names import Repository
from appliance.policy.git import Binding
from daemons.common.threads import in_background

RESERVE_BYTES = GIB
MOST_STAGED_BYTES = 10 * GIB
STAGED_SECONDS = 24 * 3600
_CHECK_EVERY_BYTES = 32 * MIB


def place_of(binding: Binding, repository: Repository) -> Path:
    """Under the binding's id, which is one organisation's and is never used again."""
    return Path(binding.id, sha256(str(repository).encode()).hexdigest()[:32])


class Storage:
    def __init__(self, folder: Path) -> None:
        self.mirrors = folder / "mirrors"
        self.scanner_cache = folder / "scanner"
        self.make_room: Callable[[], bool] = lambda: False
        """Frees something, and returns whether there was anything."""
        self._scratch = folder / "scratch"
        self._staged = folder / "staged"
        self._staged_bytes: dict[str, int] = {}
        """By workspace. It only grows, and is counted afresh after each tidying."""
        self._pushed = folder / "pushed"
        for each in (self.mirrors, self.scanner_cache, self._scratch, self._staged, self._pushed):
            each.mkdir(exist_ok=True)
        for leftover in self._scratch.iterdir():
            self.discard(leftover)

    def require_room(self, size: int) -> None:
        if shutil.disk_usage(self._scratch).free - size < RESERVE_BYTES:
            freeing = "; room is being made, so try again" if self.make_room() else "; tell the operator"
            raise Unavailable(f"the host's disk is too full to take this{freeing}")

    def discard(self, path: Path) -> None:
        """It is gone from its place at once."""
        grave = Path(mkdtemp(dir=self._scratch))
        path.rename(grave / "discarded")
        in_background(shutil.rmtree, grave, True)

    def file(self) -> IO[bytes]:
        return TemporaryFile(dir=self._scratch)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        folder = Path(mkdtemp(dir=self._scratch))
        try:
            yield folder
        finally:
            in_background(shutil.rmtree, folder, True)

    async def spool(self, pieces: AsyncIterator[bytes], file: IO[bytes], limit: float, what: str) -> None:
        unchecked = 0
        async for piece in pieces:
            unchecked += file.write(piece)
            if file.tell() > limit:
                raise Invalid(f"{what} may be at most {limit / MIB:,.0f} MB")
            if unchecked > _CHECK_EVERY_BYTES:
                self.require_room(_CHECK_EVERY_BYTES)
                unchecked = 0
        file.flush()

    def staging(self, workspace_id: str, binding: Binding, repository: Repository) -> Path:
        """Where LFS objects wait for the push that they belong to."""
        return self._staged / workspace_id / place_of(binding, repository)

    def stage(self, path: Path, workspace_id: str, binding: Binding, repository: Repository) -> None:
        if workspace_id not in self._staged_bytes:
            self._staged_bytes[workspace_id] = sum(
                p.stat().st_size for p in (self._staged / workspace_id).glob("*/*/*")
            )
        total = self._staged_bytes[workspace_id] + path.stat().st_size
        if total > MOST_STAGED_BYTES:
            raise Invalid(f"at most {MOST_STAGED_BYTES // GIB} GB of LFS objects may wait for the gate; push fewer")
        staging = self.staging(workspace_id, binding, repository)
        staging.mkdir(parents=True, exist_ok=True)
        path.rename(staging / path.name)
        self._staged_bytes[workspace_id] = total

    def last_push(self, workspace_id: str) -> float | None:
        marker = self._pushed / workspace_id
        return marker.stat().st_mtime if marker.exists() else None

    def note_push(self, workspace_id: str, when: float) -> None:
        latest = max(when, self.last_push(workspace_id) or 0)
        (self._pushed / workspace_id).touch()
        os.utime(self._pushed / workspace_id, (latest, latest))

    def tidy(self, bindings: Collection[str]) -> None:
        self._staged_bytes.clear()
        for path in list(self._staged.glob("*/*/*/*")):
            if path.parts[-3] not in bindings or path.stat().st_mtime < time.time() - STAGED_SECONDS:
                self.discard(path)
        for folder in list(self._staged.iterdir()):
            if not any(folder.glob("*/*/*")):
                self.discard(folder)
