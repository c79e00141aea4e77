"""A build's context on this machine, less what its .dockerignore leaves out."""

import posixpath
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from pathspec import PathSpec

from appliance.document import read_limited
from appliance.errors import Invalid
from appliance.images import dockerfile
from appliance.transfer.archive import Entry, write_entry
from appliance.transfer.packing import read_folder


def _ignored(folder: Path, file: Path) -> PathSpec[Any]:
    """Unlike git's, these patterns all start at the context's root."""
    candidates = [file.with_name(f"{file.name}.dockerignore"), folder / ".containerignore", folder / ".dockerignore"]
    for path in filter(Path.is_file, candidates):
        text = dockerfile.decoded(read_limited(path, dockerfile.LARGEST_FILE), str(path))
        lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("#")]
        anchored = [
            "!" * line.startswith("!") + posixpath.normpath("/" + line.removeprefix("!").strip().lstrip("/"))
            for line in lines
        ]
        try:
            return PathSpec.from_lines("gitignore", anchored)
        except ValueError as error:
            raise Invalid(f"{path}: {error}") from None
    return PathSpec.from_lines("gitignore", [])


def pack(folder: Path, file: Path, skip: Callable[[str], object]) -> Iterator[bytes]:
    """What is wrong with the Dockerfile is raised before anything is sent."""
    content, ignored = read_limited(file, dockerfile.LARGEST_FILE), _ignored(folder, file)
    dockerfile.stages(dockerfile.decoded(content, str(file)), str(file))
    has_exceptions = any(pattern.include is False for pattern in ignored.patterns)

    def wanted(name: str, is_folder: bool) -> bool:
        return (is_folder and has_exceptions) or not ignored.match_file(name)

    head = write_entry(Entry(dockerfile.SENT_AS, "file", 0o644, len(content), content=[content]))
    return chain(head, read_folder(folder, skip, wanted))
