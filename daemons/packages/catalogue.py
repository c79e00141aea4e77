"""Asking a registry for a file's hash and date. An install from a lock file asks for neither."""

import hashlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from platform import machine
from typing import IO, NamedTuple
from urllib.parse import quote

from appliance.errors import Unavailable
from appliance.packages import apt, npm, pypi
from appliance.packages.documents import LARGEST_DOCUMENT, inflated, read_document
from appliance.packages.listings import Listed, Listing
from appliance.packages.locations import Location, PackageFile
from daemons.packages import upstream
from daemons.packages.guest import Guest
from daemons.packages.memory import Remembered

TRUSTED_SECONDS = 3600
APT_SECONDS = 60
"""How soon a suite is asked again about a file that it did not list."""
MOST_LOOKUPS = 256
_ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(machine(), machine())


class Facts(NamedTuple):
    digest: str | None = None
    released: float | None = None
    link: Location | None = None
    """The registry's own address for it, if that is the one that was asked for. It may have a query."""


class Body(NamedTuple):
    file: IO[bytes]
    size: int
    encoding: str
    source: Location


@asynccontextmanager
async def _download(guest: Guest, location: Location, accept: str, encoding: str) -> AsyncIterator[Body | None]:
    """None if the registry has no such thing."""
    with guest.proxy.spools.new() as spool:
        async with upstream.read(guest, location, {"accept": accept, "accept-encoding": encoding}) as (
            reply,
            source,
            _,
        ):
            if reply.status >= 500 or reply.status == 429:
                raise Unavailable(f"{source.host} answered {reply.status} when it was asked about the package")
            size = await guest.proxy.spools.fill(spool, reply.body(), LARGEST_DOCUMENT)
        yield Body(spool, size, reply.headers.get("content-encoding", ""), source) if reply.status == 200 else None


async def _ask(
    guest: Guest,
    page: Location,
    form: str,
    suffices: Callable[[Listing, float], bool],
    read: Callable[[], Awaitable[tuple[Listing, Location]]],
) -> Remembered:
    """`suffices` is given what is remembered, and its age."""
    memory, key = guest.proxy.memory, (guest.gateway.id, str(page), form)
    known = memory.recall(key)
    if known and (age := guest.office.monotonic() - known.time) < TRUSTED_SECONDS and suffices(known.listing, age):
        return known
    if not upstream.reaches(guest, page):
        return Remembered({}, page, 0)
    if guest.lookups >= MOST_LOOKUPS:
        raise Unavailable("this workspace has too many questions to registries under way; try again shortly")

    async def errand() -> Remembered:
        guest.lookups += 1
        try:
            return memory.remember(key, *await read())
        finally:
            guest.lookups -= 1

    return await memory.asking.run(key, errand)


async def described(guest: Guest, registry: str, page: Location, accept: str, wanted: set[str]) -> Remembered:
    """What the page lists. It is asked again if what is remembered lacks one of the wanted keys."""

    def listing_in(body: Body) -> Listing:
        document = read_document({registry}, inflated(body.file.read(), body.encoding, LARGEST_DOCUMENT))
        return document.listing() if document else {}

    async def read() -> tuple[Listing, Location]:
        async with _download(guest, page, accept, "gzip") as body:
            if body is None:
                return {}, page
            return await guest.proxy.spools.work(body.size, guest.parsing, partial(listing_in, body)), body.source

    return await _ask(guest, page, accept, lambda listing, _: wanted <= listing.keys(), read)


def _facts(listed: Listed, source: Location, location: Location) -> Facts:
    link = source.follow(listed.link)
    same = link and (link[:3], link.plain_path) == (location[:3], location.plain_path)
    return Facts(listed.digest, listed.released, link if same else None)


async def _in_npm(guest: Guest, location: Location, file: PackageFile, dated: bool) -> Facts:
    _, name, version = file.release
    page = location._replace(path=quote(file.prefix) + quote(name, safe="@").replace("%2F", "%2f"))
    # One version's description is far smaller than all of them, but not every registry serves it.
    briefly = [(page._replace(path=f"{page.path}/{quote(version)}"), npm.DATED), (page, npm.BRIEF)]
    for asked, accept in [(page, npm.DATED)] if dated else briefly:
        found = await described(guest, "npm", asked, accept, {version})
        if version in found.listing:
            return _facts(found.listing[version], found.source, location)
    return Facts()


async def _in_pypi(guest: Guest, location: Location, file: PackageFile) -> Facts:
    """Another index may have another build under the same name, so a hash counts only for the address that it is of."""
    elsewhere, problem = Facts(), None
    for index in guest.proxy.memory.indexes(guest.gateway.id, "pypi"):
        page = index._replace(path=f"{index.path}{quote(file.release.name)}/")
        try:
            found = await described(guest, "pypi", page, pypi.DATED, {file.filename})
        except Unavailable as error:
            problem = error
            continue
        if listed := found.listing.get(file.filename):
            if (facts := _facts(listed, found.source, location)).link:
                return facts
            elsewhere = Facts(released=elsewhere.released or facts.released)
    if problem:
        raise problem
    return elsewhere


async def _suite(guest: Guest, suite: Location, architecture: str) -> tuple[Listing, Location]:
    def listing_in(path: str, digest: str, file: IO[bytes]) -> Listing:
        if hashlib.file_digest(file, "sha256").hexdigest() != digest:  # type: ignore[arg-type]
            raise ValueError("it is not the one that the suite names")
        file.seek(0)
        return apt.read_index(path, file)

    memory, listing = guest.proxy.memory, Listing()
    async with _download(guest, suite._replace(path=f"{suite.path}InRelease"), "*/*", "identity") as release:
        indexes = apt.indexes_in(release.file.read(1 << 22), architecture) if release else {}
    # Kept under the hashes of its parts, so that a suite that has not changed is not downloaded again.
    edition = (guest.gateway.id, str(suite), *sorted(indexes.values()))
    if known := memory.recall(edition):
        return known.listing, suite
    for path, digest in indexes.items():
        async with _download(guest, suite._replace(path=suite.path + path), "*/*", "identity") as body:
            try:
                job = partial(listing_in, path, digest, body.file) if body else Listing
                listing |= await guest.proxy.spools.work(body.size if body else 0, guest.parsing, job)
            except ValueError:
                # A mirror that is being updated. The miss is remembered, so each file does not fetch the index again.
                return {}, suite
    return memory.remember(edition, listing, suite).listing, suite


async def _in_apt(guest: Guest, location: Location, file: PackageFile) -> Facts:
    built_for = re.fullmatch(r".*_(?!all\.)([a-z0-9]+)\.deb", file.filename)
    architecture = built_for[1] if built_for else _ARCHITECTURE
    for suite in guest.proxy.memory.indexes(guest.gateway.id, "apt"):
        root = suite.plain_path.rpartition("/dists/")[0] + "/"
        if suite[:3] == location[:3] and location.plain_path.startswith(root):
            path = location.plain_path.removeprefix(root)
            read = partial(_suite, guest, suite, architecture)
            found = await _ask(guest, suite, architecture, lambda each, age: path in each or age < APT_SECONDS, read)  # noqa: B023
            if path in found.listing:
                return Facts(found.listing[path].digest)
    return Facts()


async def look_up(guest: Guest, location: Location, file: PackageFile, dated: bool) -> Facts:
    if file.release.registry == "npm":
        return await _in_npm(guest, location, file, dated)
    if file.release.registry == "open-vsx":
        return Facts()
    return await (_in_pypi if file.release.registry == "pypi" else _in_apt)(guest, location, file)
