"""Serving a package's file: judged, recorded, and then from the cache or from the registry."""

import hashlib
import time
from contextlib import closing, suppress
from typing import IO

from twisted.internet.defer import CancelledError, Deferred

from appliance.audit.events.packages import PackageFetched
from appliance.config import MIB
from appliance.errors import ApplianceError
from appliance.packages import headers as known
from appliance.packages.listings import HASHES, looks_packaged
from appliance.packages.locations import Location, PackageFile, identify
from appliance.policy.packages import Refused
from daemons.common.streams import only
from daemons.packages import catalogue, upstream
from daemons.packages.cache import Draft, Entry, Label
from daemons.packages.call import Call
from daemons.packages.catalogue import TRUSTED_SECONDS, Facts
from daemons.packages.spools import pieces_of

HELD_BYTES = MIB
"""A smaller file is checked before any of it is sent. Of a larger one the end is kept back, or clients time out."""
HASH_SECONDS = 10
"""How long a whole file waits for the registry to state its hash. pip waits for 15."""
_STORED = ("content-type", "cache-control", *known.VALIDATORS)


class _Fetch:
    def __init__(self, call: Call, file: PackageFile) -> None:
        self._call = call
        self._guest = call.guest
        self._file = file
        self._shelf = call.guest.proxy.cache.shelf(call.guest.gateway.id)
        self._name = hashlib.sha256(str(call.location._replace(path=call.location.plain_path)).encode()).hexdigest()
        self._asked = known.for_reading(call.headers) | {"accept": "*/*", "accept-encoding": "identity"}
        self._facts: Facts | None = None

    def _judge(self) -> None:
        guest, released = self._guest, self._facts.released if self._facts else None
        if refusal := guest.policy.objection(guest.terms, self._file.release, released, time.time()):
            raise refusal

    async def _look_up(self) -> Facts | None:
        """None if the registry cannot say just now."""
        with suppress(ApplianceError):
            return self._facts or await catalogue.look_up(self._guest, self._call.location, self._file, dated=False)
        return None

    async def _in_time(self, lookup: Deferred[Facts | None]) -> Facts | None:
        timer = self._guest.proxy.reactor.callLater(HASH_SECONDS, lookup.cancel)
        try:
            return await lookup
        except CancelledError:
            if timer.active():
                raise
            return None
        finally:
            if timer.active():
                timer.cancel()

    async def admit(self, location: Location) -> None:
        guest, release = self._guest, self._file.release
        if not guest.policy.block(release) and guest.policy.needs_date(guest.terms, release):
            self._facts = await catalogue.look_up(guest, location, self._file, dated=True)
        self._call.require(self._judge)

    async def serve(self) -> None:
        await self.admit(self._call.location)
        if stored := await self._shelf.open(self._name):
            with stored[0]:
                if await self._still_stands(*stored[1:]):
                    await self._from_cache(*stored[:2])
                    return
            self._shelf.drop(self._name)
        lookup = Deferred.fromCoroutine(self._look_up())
        try:
            await self._from_registry(lookup)
        finally:
            lookup.addErrback(lambda failure: failure.trap(CancelledError)).cancel()

    async def _still_stands(self, label: Label, entry: Entry) -> bool:
        """A release that its registry has withdrawn or replaced does not live on here."""
        if 0 <= time.time() - entry.confirmed < TRUSTED_SECONDS:
            return True
        if facts := await self._in_time(Deferred.fromCoroutine(self._look_up())):
            entry.confirmed = time.time()
        return facts is None or facts.digest == label.digest

    async def record(self, cached: bool) -> None:
        if self._call.method == "GET":
            registry, name, version = self._file.release
            event = PackageFetched(
                **self._guest.identity,
                outcome="allow",
                registry=registry,
                package=name,
                version=version,
                file=self._file.filename,
                host=self._call.origin.host,
                cached=cached,
            )
            await self._guest.record(event)

    async def _from_cache(self, content: IO[bytes], label: Label) -> None:
        call, size = self._call, label.size
        await self.record(cached=True)
        status, headers, span = 200, label.headers | {"accept-ranges": "bytes"}, range(size)
        if known.is_unchanged(self._asked, headers):
            await call.answer(304, headers, pieces_of(content, range(0)))
            return
        if (wanted := known.wanted_span(self._asked, headers, size)) is not None:
            if not wanted:
                call.explain(416, f"the file has {size} bytes", {"content-range": f"bytes */{size}"})
                return
            status, span = 206, wanted
            headers["content-range"] = f"bytes {span.start}-{span.stop - 1}/{size}"
        sent = span if call.method == "GET" else range(0)
        await call.answer(status, headers | {"content-length": str(len(span))}, pieces_of(content, sent))

    async def _from_registry(self, lookup: Deferred[Facts | None]) -> None:
        call, location = self._call, self._call.location
        if call.query:
            # If the registry signed its link, that is sent in place of the workspace's copy.
            self._facts = await self._in_time(lookup)
            location = (self._facts and self._facts.link) or location._replace(query=known.kept_query("", call.query))
        async with upstream.read(self._guest, location, self._asked, call.method) as answer:
            await admit_redirected(call, answer, self._file.release.version)
            if answer.reply.status < 400:
                await self.record(cached=False)
            if answer.reply.status < 300 and call.method == "GET":
                await self._relay(answer, lookup)
            else:
                await call.pass_on(answer.reply, answer.source)

    async def _verified(self, found: list[str], lookup: Deferred[Facts | None]) -> str | None:
        """The hash that the registry states, if it states one."""
        facts = self._facts or (None if self._call.query else await self._in_time(lookup))
        if not (facts and facts.digest) or facts.digest in found:
            return facts.digest if facts else None
        # A private registry may let a release be replaced, so what is remembered may be out of date.
        self._guest.proxy.memory.forget(self._guest.gateway.id)
        again = await catalogue.look_up(self._guest, self._call.location, self._file, dated=False)
        if again.digest not in found:
            reason = f"{self._file.filename} from {self._call.origin.host} does not match the registry's hash"
            raise Refused(reason, "hash", self._file.release)
        return again.digest

    async def _relay(self, answer: upstream.Answer, lookup: Deferred[Facts | None]) -> None:
        call, reply, release = self._call, answer.reply, self._file.release
        whole = reply.status == 200 and reply.headers.get("content-encoding", "identity") == "identity"
        hashes = {name: hashlib.new(name) for name in HASHES[release.registry] if whole}
        held = bytearray()

        async def send_held() -> None:
            if not call.answering:
                if answer.privileged and not (whole and looks_packaged(bytes(held[:64]))):
                    raise Refused(f"what {answer.source.host} sent for {release} is no package", "login", release)
                call.begin(reply.status, only(reply.headers, *known.ANSWERED))
            await call.write(bytes(held))
            held.clear()

        patience = self._guest.office.monotonic() + 1
        with closing(Draft(self._shelf, int(reply.headers.get("content-length", 0)))) as draft:
            async for piece in reply.body():
                slow = len(held) > 64 and self._guest.office.monotonic() > patience
                if held and (call.answering or slow or len(held) >= HELD_BYTES):
                    await send_held()
                held += piece
                for hashed in hashes.values():
                    hashed.update(piece)
                if whole:
                    draft.write(piece)
            found = [f"{name}:{hashed.hexdigest()}" for name, hashed in hashes.items()]
            if found and (digest := await self._verified(found, lookup)):
                draft.keep(self._name, digest, only(reply.headers, *_STORED))
        await send_held()
        call.end()


async def serve(call: Call, file: PackageFile) -> None:
    await _Fetch(call, file).serve()


async def admit_redirected(call: Call, answer: upstream.Answer, judged_version: str | None = None) -> None:
    """A redirect that was followed here may have led to a release that the request's own path does not name."""
    source = answer.source
    file = identify(call.guest.proxy.hosts.registries(source.host), source) if answer.reply.status < 400 else None
    # A store may leave out a scope, or name a file by its hash, so only another version tells of another release.
    if file and file.release.version not in ("", judged_version):
        fetch = _Fetch(call, file)
        await fetch.admit(source._replace(query=""))
        await fetch.record(cached=False)
