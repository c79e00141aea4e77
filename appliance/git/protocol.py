"""The parts of git's smart protocol that a push uses."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from appliance.errors import Invalid

ZERO = "0" * 40
FLUSH = b"0000"
DELIMITER = b"0001"
DATA, PROGRESS, FAILURE = b"\1", b"\2", b"\3"
KEEP_ALIVE = b"0005" + DATA
LARGEST_PAYLOAD = 65515
MOST_REFS = 10_000

BRANCHES, TAGS, NOTES = "refs/heads/", "refs/tags/", "refs/notes/"
PUSHABLE = (BRANCHES, TAGS, NOTES)
"""Other refs are neither shown nor taken: a fork can write to a pull request's, and hosts act on `refs/for/`."""
# No push options: on some hosts they merge a request, skip CI or make a repository public.
_OFFERED = b"report-status delete-refs side-band-64k quiet atomic ofs-delta object-format=sha1 agent=appliance"

_UPDATE = re.compile(rb"([0-9a-f]{40}) ([0-9a-f]{40}) ([^\0-\x20\x7f~^:?*\[\\]{1,1024})")
_BAD_REF = re.compile(r"\.\.|//|/\.|@\{|\.lock(/|$)|[./]$")


class Update(NamedTuple):
    ref: str
    old: str
    new: str

    def __str__(self) -> str:
        return f"{self.old} {self.new} {self.ref}"


class Advertisement(NamedTuple):
    refs: dict[str, str]
    capabilities: frozenset[str]


class Report(NamedTuple):
    unpack: str
    refusals: dict[str, str]
    accepted: set[str]


def to_text(data: bytes) -> str:
    """Ref and file names are bytes, and must come back as the same bytes."""
    return data.decode(errors="surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def packet(payload: bytes) -> bytes:
    return b"%04x%s" % (len(payload) + 4, payload)


def lines(*texts: str) -> bytes:
    return b"".join(packet(to_bytes(text) + b"\n") for text in texts)


def on_band(band: bytes, data: bytes) -> bytes:
    return b"".join(packet(band + data[at : at + LARGEST_PAYLOAD]) for at in range(0, len(data), LARGEST_PAYLOAD))


class Packets:
    """Splits a stream into payloads. A flush or a delimiter is None."""

    def __init__(self) -> None:
        self.unread = bytearray()

    def feed(self, data: bytes) -> Iterator[bytes | None]:
        self.unread += data
        while len(self.unread) >= 4:
            if not re.fullmatch(rb"[0-9a-fA-F]{4}", self.unread[:4]):
                raise Invalid("that is not git's protocol")
            length = int(self.unread[:4], 16)
            if length > len(self.unread):
                return
            payload = bytes(self.unread[4:length]) if length >= 4 else None
            del self.unread[: max(length, 4)]
            yield payload


def _payloads(data: bytes) -> Iterator[str]:
    packets = Packets()
    yield from (to_text(payload).removesuffix("\n") for payload in packets.feed(data) if payload is not None)
    if packets.unread:
        raise Invalid("the answer is cut short")


def parse_advertisement(data: bytes) -> Advertisement:
    refs, capabilities = {}, frozenset[str]()
    for line in _payloads(data):
        line, separator, offered = line.partition("\0")
        capabilities = frozenset(offered.split()) if separator else capabilities
        object_id, _, ref = line.partition(" ")
        if ref.startswith(PUSHABLE):
            if not re.fullmatch(r"[0-9a-f]{40}", object_id):
                raise Invalid("only repositories with SHA-1 object ids are supported")
            refs[ref] = object_id
    return Advertisement(refs, capabilities)


def advertise(refs: Mapping[str, str]) -> bytes:
    first, *others = [f"{object_id} {ref}" for ref, object_id in refs.items()] or [f"{ZERO} capabilities^{{}}"]
    return lines("# service=git-receive-pack") + FLUSH + lines(f"{first}\0{_OFFERED.decode()}", *others) + FLUSH


def parse_default_branch(data: bytes) -> str | None:
    """From the answer to `ls-refs`. A repository with no commit has none."""
    found = (re.match(r"\w+ HEAD .*symref-target:([^ ]+)", line) for line in _payloads(data))
    return next((match[1] for match in found if match), None)


class Request:
    """What a client asks for before its pack."""

    def __init__(self) -> None:
        self.updates: dict[str, Update] = {}
        self.capabilities: frozenset[bytes] = frozenset()
        self._packets = Packets()

    def feed(self, data: bytes) -> bytes | None:
        """Once the list is whole, return what followed it."""
        for payload in self._packets.feed(data):
            if payload is None:
                return bytes(self._packets.unread)
            line, separator, asked = payload.removesuffix(b"\n").partition(b"\0")
            self.capabilities = frozenset(asked.split()) if separator else self.capabilities
            # What a shallow clone lacks, upstream must have, so its boundary says nothing that is needed.
            if not line.startswith(b"shallow "):
                self._add(line)
        return None

    def _add(self, line: bytes) -> None:
        match = _UPDATE.fullmatch(line)
        update = Update(to_text(match[3]), match[1].decode(), match[2].decode()) if match else None
        if update is None or _BAD_REF.search(update.ref):
            raise Invalid(f"{to_text(line[:160])!a} is not an update of a ref")
        if self.updates.setdefault(update.ref, update) is not update:
            raise Invalid(f"{update.ref!a} is updated twice")
        if len(self.updates) > MOST_REFS:
            raise Invalid(f"a push may update at most {MOST_REFS:,} refs; push them in parts")


def request_updates(updates: Iterable[Update]) -> bytes:
    first, *others = map(str, updates)
    return lines(f"{first}\0 report-status side-band-64k atomic quiet agent=appliance", *others) + FLUSH


def parse_report(data: bytes) -> Report:
    unpack, refusals, accepted = "", {}, set()
    for line in _payloads(data):
        word, _, rest = line.partition(" ")
        if word == "unpack":
            unpack = rest
        elif word == "ok":
            accepted.add(rest)
        elif word == "ng":
            ref, _, refusals[ref] = rest.partition(" ")
    return Report(unpack, refusals, accepted)


def report(refusals: Mapping[str, str | None]) -> bytes:
    """By ref: why it was refused, on one line, or None."""
    statuses = (f"ok {ref}" if why is None else f"ng {ref} {why[:1000]}" for ref, why in refusals.items())
    return lines("unpack ok", *statuses) + FLUSH
