"""The open chains: appending, syncing and signing them. A damaged chain blocks only its own events."""

import logging
import os
from collections.abc import Callable, Sequence
from typing import Any

from twisted.internet.defer import Deferred, DeferredLock

from appliance.audit.checkpoints import TreeHead
from appliance.audit.events import Event
from appliance.audit.room import Full
from appliance.audit.segments import last_checkpoint
from appliance.audit.shelf import Shelf
from appliance.audit.writer import ChainWriter, Damaged
from appliance.config import Record
from appliance.errors import ApplianceError
from appliance.wire.hostd import SignCheckpoint
from daemons.common.links import Reactor

log = logging.getLogger(__name__)

SYNC_SECONDS = 0.05
REOPEN_SECONDS = 2


class Chains:
    def __init__(
        self,
        clock: Reactor,
        shelf: Shelf,
        settings: Record,
        sign: Callable[[SignCheckpoint], object],
        in_thread: Callable[..., Deferred[Any]],
    ) -> None:
        self._clock = clock
        self._shelf = shelf
        self._settings = settings
        self._mend = f"the operator must make room on the disk of {shelf.chains}"
        self._sign = sign
        self._in_thread = in_thread
        self._writers: dict[str, ChainWriter] = {}
        self._signed: dict[str, int] = {}
        self._failed: dict[str, tuple[float, str]] = {}
        self._unsynced: set[str] = set()
        self._syncing = DeferredLock()
        self._signing = DeferredLock()
        self.closed = False

    def close(self) -> Deferred[dict[str, str]]:
        self.closed = True
        return self.checkpoint()

    def problems(self) -> dict[str, str]:
        for chain in list(self._failed):
            self._open(chain)
        problems = {chain: reason for chain, (_, reason) in self._failed.items()}
        for chain, writer in self._writers.items():
            if writer.shortage:
                writer.replenish()
            if writer.shortage:
                problems[chain] = f"the chain {chain} is using up its reserve: {writer.shortage}; {self._mend}"
        return problems

    def _fail(self, chain: str, why: object) -> str:
        reason = f"the chain {chain} cannot be written: {why}; see `appliance audit verify`"
        if chain not in self._failed:
            log.error("%s", reason)
        self._failed[chain] = (self._clock.seconds() + REOPEN_SECONDS, reason)
        self._unsynced.discard(chain)
        if writer := self._writers.pop(chain, None):
            writer.close()
        return reason

    def _open(self, chain: str) -> ChainWriter | None:
        if chain in self._failed and self._clock.seconds() < self._failed[chain][0]:
            return None
        try:
            folder = self._shelf.folder(chain)
            stored = last_checkpoint(self._shelf.checkpoints, chain)
            signed: TreeHead | None = stored.claim if stored else None
            writer = self._writers[chain] = ChainWriter(folder, signed, self._settings)
        except (OSError, ValueError, Damaged, Full, ApplianceError) as error:
            self._fail(chain, error)
            return None
        self._failed.pop(chain, None)
        self._signed[chain] = signed.size if signed else 0
        self._sync_soon(chain)
        return writer

    def _sync_soon(self, chain: str) -> None:
        if not self._unsynced:
            self._clock.callLater(SYNC_SECONDS, self.sync)
        self._unsynced.add(chain)

    def _writer_in_place(self, chain: str) -> ChainWriter | None:
        """Lines written to a file that has been replaced would be lost, and then signed."""
        if (writer := self._writers.get(chain)) and not writer.in_place():
            log.warning("the newest segment of %s was changed from outside; it is checked again", chain)
            self._unsynced.discard(chain)
            self._writers.pop(chain).close()
        return self._writers.get(chain)

    def append(self, events: Sequence[Event], source: str) -> dict[str, str]:
        """Return the chains that refused their events, each with the reason."""
        by_chain: dict[str, list[Event]] = {}
        for event in events:
            by_chain.setdefault(event.chain, []).append(event)
        refused = {}
        for chain, batch in by_chain.items():
            writer = self._writer_in_place(chain) or self._open(chain)
            if writer is None:
                refused[chain] = self._failed[chain][1]
                continue
            try:
                writer.append(batch, source)
            except Full as error:
                refused[chain] = f"the chain {chain} has used up its reserve, and {error}; {self._mend}"
                continue
            except OSError as error:
                refused[chain] = self._fail(chain, error)
                continue
            self._sync_soon(chain)
        return refused

    def sync(self) -> Deferred[dict[str, str]]:
        """Fires, with the chains that failed, once all that was appended before the call is on disk."""
        return self._syncing.run(self._sync)

    async def _sync(self) -> dict[str, str]:
        # Duplicates, because a writer may move on to its next segment while the thread waits.
        descriptors = {chain: os.dup(self._writers[chain].descriptor) for chain in self._unsynced}
        self._unsynced = set()
        errors = await self._in_thread(_sync_and_close, descriptors) if descriptors else {}
        for chain, error in errors.items():
            self._fail(chain, error)
        return {chain: reason for chain, (_, reason) in self._failed.items()}

    def checkpoint(self, only: list[str] | None = None) -> Deferred[dict[str, str]]:
        """Sign each chain that has grown, and fire with those that could not be signed."""
        return self._signing.run(self._checkpoint, only)

    async def _checkpoint(self, only: list[str] | None) -> dict[str, str]:
        for chain in list(self._writers):
            self._writer_in_place(chain)
        for chain in self._shelf.names():
            if chain not in self._writers:
                self._open(chain)
        heads = [
            SignCheckpoint(chain, writer.tree.size, writer.tree.root(), writer.tree.last_leaf)
            for chain, writer in self._writers.items()
            if writer.tree.size > self._signed[chain] and (only is None or chain in only)
        ]
        unsigned = await self.sync()
        for head in heads:
            if head.chain in unsigned:
                continue
            try:
                await self._in_thread(self._sign, head)
                self._signed[head.chain] = head.size
            except ApplianceError as error:
                log.error("cannot sign %s: %s", head.chain, error)
                unsigned[head.chain] = str(error)
        return unsigned


def _sync_and_close(descriptors: dict[str, int]) -> dict[str, OSError]:
    errors = {}
    for chain, descriptor in descriptors.items():
        try:
            os.fdatasync(descriptor)
        except OSError as error:
            errors[chain] = error
        finally:
            os.close(descriptor)
    return errors
