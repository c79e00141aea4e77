"""A folder as a stream: tar, read without trusting its writer and written with nothing but names, modes and content."""

import tarfile
from collections.abc import Iterable, Iterator
from typing import IO, Literal, NamedTuple, cast

from appliance.errors import Conflict, Invalid

KIND_HEADER, MODE_HEADER = "appliance-kind", "appliance-mode"
PIECE_BYTES = 1 << 20
MOST_ENTRIES = 250_000
LONGEST_PATH = 4000
_LARGEST_HEADER = 16 << 10
_BLOCK = tarfile.BLOCKSIZE
_PROBLEM = "APPLIANCE.problem"
END = bytes(2 * _BLOCK)

Kind = Literal["file", "folder", "link", "other"]
_TYPES = {"file": tarfile.REGTYPE, "folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE, "other": tarfile.FIFOTYPE}


class Entry(NamedTuple):
    path: str
    """Relative, with `/` between its parts, none of which is empty, `.` or `..`."""
    kind: Kind
    mode: int = 0o644
    size: int = 0
    target: str = ""
    modified: int = 0
    content: Iterable[bytes] = ()
    """To be read before the next entry is."""


class Source:
    """Pieces of any size, read as a file that cannot go back."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces = iter(pieces)
        self._held = memoryview(b"")
        self._position = self.allowance = 0
        self.last = b""

    def take(self, size: int) -> Iterator[bytes]:
        while size > 0:
            while not self._held:
                if (piece := next(self._pieces, None)) is None:
                    raise Invalid("the data ends too soon")
                self._held = memoryview(piece)
            taken, self._held = bytes(self._held[:size]), self._held[size:]
            self._position += len(taken)
            size -= len(taken)
            yield taken

    def read(self, size: int) -> bytes:
        self.allowance -= size
        if size < 0 or self.allowance < 0:
            raise Invalid("the archive has a header that is too long")
        self.last = b"".join(self.take(size))
        return self.last

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        for _ in self.take(position - self._position):
            pass


def _path(name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts or "\0" in name:
        raise Invalid(f"the archive names {name[:200]!r}, which is outside its folder")
    if len(name) > LONGEST_PATH:
        raise Invalid(f"the path {name[:200]!r} is over {LONGEST_PATH} characters long")
    return "/".join(parts)


def _members(source: Source) -> Iterator[tarfile.TarInfo]:
    try:
        source.allowance = _LARGEST_HEADER
        archive = tarfile.TarFile(fileobj=cast(IO[bytes], source), encoding="utf-8")
        while member := archive.next():
            yield member
            source.allowance, archive.members, archive.pax_headers = _LARGEST_HEADER, [], {}  # type: ignore[attr-defined]
    except (tarfile.TarError, ValueError, IndexError):
        source.last = b""
    # tarfile takes a damaged header for the end.
    if source.last != END[:_BLOCK]:
        raise Invalid("the data is not a whole, uncompressed tar archive")


def read_archive(pieces: Iterable[bytes]) -> Iterator[Entry]:
    source = Source(pieces)
    for count, member in enumerate(_members(source)):
        if problem := member.pax_headers.get(_PROBLEM):
            raise Conflict(problem)
        if count > MOST_ENTRIES:
            raise Invalid(f"the folder holds over {MOST_ENTRIES:,} files; pack it into one, or copy it in parts")
        if member.islnk() or member.issparse() or not 0 <= member.size < 1 << 63 or "\0" in member.linkname:
            raise Invalid(f"{member.name[:200]!r} is a hard link, sparse or damaged; give tar --hard-dereference")
        kind: Kind = "file" if member.isreg() else "folder" if member.isdir() else "link" if member.issym() else "other"
        size, target = member.size if kind == "file" else 0, member.linkname if kind == "link" else ""
        modified = int(member.mtime) if 0 <= member.mtime < 1 << 33 else 0
        if path := _path(member.name):
            yield Entry(path, kind, member.mode & 0o777, size, target, modified, source.take(size))


def write_entry(entry: Entry) -> Iterator[bytes]:
    member = tarfile.TarInfo(entry.path)
    member.type, member.mode, member.size = _TYPES[entry.kind], entry.mode, entry.size
    member.linkname, member.mtime = entry.target, entry.modified
    yield member.tobuf(tarfile.GNU_FORMAT, "utf-8")
    yield from entry.content
    yield bytes(-entry.size % _BLOCK)


def problem_entry(message: str) -> bytes:
    """Tells a reader why the archive stops here."""
    member = tarfile.TarInfo("INCOMPLETE")
    member.pax_headers = {_PROBLEM: message[:2000]}
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8")


def gathered(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Small pieces joined into large ones. The last is given only once `pieces` has ended without an error."""
    held: list[bytes] = []
    size = 0
    for piece in pieces:
        if piece and size >= PIECE_BYTES:
            yield b"".join(held)
            held, size = [], 0
        held.append(piece)
        size += len(piece)
    yield b"".join(held)
