"""Reading a file or folder of this machine, to upload it."""

import os
import stat
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from appliance.errors import Conflict
from appliance.transfer.archive import END, PIECE_BYTES, Entry, gathered, write_entry

Wanted = Callable[[str, bool], bool]
"""Given a path, and whether that is a folder."""


def mode_of(found: os.stat_result) -> int:
    """Windows makes one up, which would be writable by all."""
    return found.st_mode & (0o755 if os.name == "nt" else 0o777)


def read_file(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        yield from iter(partial(file.read, PIECE_BYTES), b"")


def _exactly(path: str, size: int) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path for each of many small files is slow
        while size:
            if not (piece := file.read(min(size, PIECE_BYTES))):
                raise Conflict(f"{path} shrank while it was read; try again")
            size -= len(piece)
            yield piece


def _entries(folder: Path, skip: Callable[[str], object], wanted: Wanted) -> Iterator[Entry]:
    waiting = [(str(folder), "")]
    while waiting:
        directory, prefix = waiting.pop()
        with os.scandir(directory) as listing:
            children = sorted(listing, key=lambda child: child.name)
        for child in children:
            found, name = child.stat(follow_symlinks=False), prefix + child.name
            if not wanted(name, stat.S_ISDIR(found.st_mode)):
                continue
            if child.is_symlink():
                yield Entry(name, "link", 0o777, target=os.readlink(child).replace(os.sep, "/"))  # noqa: PTH115
            elif stat.S_ISDIR(found.st_mode):
                waiting.append((child.path, f"{name}/"))
                yield Entry(name, "folder", mode_of(found))
            elif stat.S_ISREG(found.st_mode):
                yield Entry(name, "file", mode_of(found), found.st_size, content=_exactly(child.path, found.st_size))
            else:
                skip(f"{name} is not a file, a folder or a link")


def read_folder(folder: Path, skip: Callable[[str], object], wanted: Wanted = lambda *_: True) -> Iterator[bytes]:
    """Links inside it stay links."""
    yield from gathered(piece for entry in _entries(folder, skip, wanted) for piece in write_entry(entry))
    yield END
