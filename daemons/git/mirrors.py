"""Copies of upstream's objects, against which a push is judged. Nothing is ever served from one.

A mirror has no refs. It takes only whole packs that upstream sent or accepted, so it holds all that any of its
objects reach, and never a refused commit.
"""

import logging
import math
import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from twisted.internet.defer import Deferred, DeferredLock

from appliance.git.names import Repository
from appliance.git.protocol import ZERO, Update
from appliance.git.runner import Git, Job, make_repository
from appliance.policy.git import Binding
from daemons.git.broker import Broker
from daemons.git.remote import Remote
from daemons.git.storage import place_of

log = logging.getLogger(__name__)

FRESH_SECONDS = 60
UNUSED_SECONDS = 30 * 86400
MOST_PACKS = 16
REMEMBERED_TIPS = 256


class Mirror:
    def __init__(self, broker: Broker, folder: Path) -> None:
        self.folder = folder
        self.users = 0
        self.landing = DeferredLock()
        """Held from choosing the label's parent until upstream has answered."""
        self._broker = broker
        self._adding = DeferredLock()
        self._repacking = False
        self._present: set[str] = set()
        self._refs: dict[str, str] = {}
        self.refs_as_of = -math.inf
        make_repository(folder)
        for unfinished in [*folder.glob("objects/pack/tmp_*"), *folder.glob("objects/pack/.tmp-*")]:
            unfinished.unlink()
        self._tips_file = folder / "recent-tips"
        self._tips_file.touch()
        self._recent = [tip for tip in self._tips_file.read_text().split() if len(tip) == len(ZERO)]

    async def refs(self, remote: Remote, seconds: float = FRESH_SECONDS) -> dict[str, str]:
        """Upstream's, as they were at most that long ago. A push states what it replaces, so a stale view fails it."""
        asked = time.monotonic()
        if asked - self.refs_as_of >= seconds:
            refs = (await remote.advertisement()).refs
            if asked > self.refs_as_of:
                self._refs, self.refs_as_of = refs, asked
        return self._refs

    def landed(self, updates: Collection[Update]) -> None:
        refs = self._refs | {update.ref: update.new for update in updates}
        self._refs, self.refs_as_of = {ref: tip for ref, tip in refs.items() if tip != ZERO}, time.monotonic()

    async def catch_up(self, remote: Remote, tips: Collection[str], say: Callable[[str], None]) -> None:
        if self._present.issuperset(tips):
            return
        async with self._adding:
            git = Git(self.folder, Job())
            unknown = list({*tips, *self._recent} - self._present)
            found = await self._broker.in_thread(lambda: list(git.describe(unknown)), git.job) if unknown else []
            self._present.update(each[0] for each in found if each)
            if missing := set(tips) - self._present:
                had = self._present & {*tips, *self._recent}
                if not had:
                    say("appliance: fetching this repository's history once, to judge pushes against")
                with self._broker.storage.file() as pack:
                    await self._broker.storage.spool(remote.fetch(missing, had), pack, math.inf, "a repository")
                    await self._add(pack, missing)

    async def absorb(self, pack: IO[bytes], updates: Collection[Update]) -> None:
        """Keep what upstream has accepted, so that the next push need not fetch it."""
        async with self._adding:
            await self._add(pack, [update.new for update in updates if update.new != ZERO])

    async def _add(self, pack: IO[bytes], tips: Collection[str]) -> None:
        self._broker.storage.require_room(os.fstat(pack.fileno()).st_size)
        git = Git(self.folder, Job())
        await self._broker.in_thread(lambda: git.run("index-pack", "--stdin", "--fix-thin", given=pack), git.job)
        self._recent = list(dict.fromkeys([*tips, *self._recent]))[:REMEMBERED_TIPS]
        self._present = self._present & {*self._refs.values(), *self._recent} | set(tips)
        self._tips_file.write_text("\n".join(self._recent))
        if not self._repacking and len(list(self.folder.glob("objects/pack/*.idx"))) > MOST_PACKS:
            Deferred.fromCoroutine(self._repack())

    async def _repack(self) -> None:
        """Only the small packs are joined, so the cost stays in proportion to what was added."""
        self._repacking = True
        self.users += 1
        try:
            git = Git(self.folder, Job())
            await self._broker.in_thread(lambda: git.run("repack", "-d", "-q", "--geometric=2"))
        except Exception:
            log.exception("cannot repack %s", self.folder)
        finally:
            self._repacking = False
            self.users -= 1


class Mirrors:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._folder = broker.storage.mirrors
        self._open: dict[Path, Mirror] = {}
        broker.storage.make_room = self._drop_least_used

    @contextmanager
    def using(self, binding: Binding, repository: Repository) -> Iterator[Mirror]:
        folder = self._folder / place_of(binding, repository)
        # The operator may delete a mirror at any time.
        if folder not in self._open or not folder.exists():
            self._open[folder] = Mirror(self._broker, folder)
        mirror = self._open[folder]
        os.utime(folder)
        mirror.users += 1
        try:
            yield mirror
        finally:
            mirror.users -= 1

    def _unused(self) -> list[Path]:
        return [path for path in self._folder.glob("*/*") if path not in self._open or not self._open[path].users]

    def _drop(self, folder: Path) -> None:
        self._open.pop(folder, None)
        self._broker.storage.discard(folder)

    def _drop_least_used(self) -> bool:
        if unused := self._unused():
            self._drop(min(unused, key=lambda path: path.stat().st_mtime))
        return bool(unused)

    def tidy(self, bindings: Collection[str]) -> None:
        for folder in self._unused():
            if folder.parent.name not in bindings or folder.stat().st_mtime < time.time() - UNUSED_SECONDS:
                self._drop(folder)
            elif folder in self._open and time.monotonic() - self._open[folder].refs_as_of > FRESH_SECONDS:
                del self._open[folder]
