"""A job's log: whole lines that are safe to show, and of bounded size."""

import re
from collections import deque
from contextlib import suppress
from pathlib import Path

from appliance.text import inert

LARGEST_LOG = 1 << 20
LONGEST_LINE = 2000
LAST_LINES = 40
PAGE_BYTES = 1 << 17
TAIL_BYTES = 1 << 15
_STYLES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def _shown(line: bytes) -> str:
    """A progress bar draws over itself, so only its last state is kept."""
    text = line.rstrip(b"\r").rpartition(b"\r")[2][:LONGEST_LINE].decode(errors="replace")
    return inert(_STYLES.sub("", text).expandtabs())[:LONGEST_LINE]


class Log:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.size = self._left_out = 0
        self._partial = b""
        self._latest = deque[bytes](maxlen=LAST_LINES)

    def _append(self, lines: list[str]) -> None:
        content = "".join(f"{line}\n" for line in lines).encode()
        self.size += len(content)
        # A full disk must not fail the work itself.
        with suppress(OSError), self._path.open("ab") as file:
            file.write(content)

    def write(self, data: bytes) -> None:
        """A command's output. Past the limit, only its last lines are kept."""
        *lines, partial = (self._partial + data).split(b"\n")
        self._partial = partial[-4 * LONGEST_LINE :]
        if self.size < LARGEST_LOG:
            self._append(list(map(_shown, lines)))
        else:
            self._left_out += len(lines)
            self._latest.extend(lines)

    def end_output(self) -> None:
        if self._partial:
            self.write(b"\n")
        kept = list(map(_shown, self._latest)) if self.size < 2 * LARGEST_LOG else []
        if self._left_out > len(kept):
            self._append([f"({self._left_out - len(kept):,} lines are left out)"])
        self._append(kept)
        self._left_out = 0
        self._latest.clear()

    def say(self, text: str) -> None:
        self.end_output()
        self._append([inert(text)[:LONGEST_LINE]])

    def last_words(self) -> str:
        return next(filter(None, reversed(tail(self._path)[0])), "")[:600]


def read(path: Path, start: int) -> tuple[str, int]:
    """Some whole lines, and where the next begin."""
    try:
        with path.open("rb") as file:
            file.seek(start)
            content = file.read(PAGE_BYTES)
    except FileNotFoundError:
        return "", start
    content = content[: content.rfind(b"\n") + 1]
    return content.decode(errors="replace"), start + len(content)


def tail(path: Path) -> tuple[list[str], bool]:
    """The last lines, and whether there are more."""
    start = max(0, path.stat().st_size - TAIL_BYTES) if path.exists() else 0
    return read(path, start)[0].split("\n")[bool(start) : -1], bool(start)
