"""Reads a unified diff. Models miscount lines, so a hunk's counts only settle what would otherwise be ambiguous."""

import codecs
import re

from msgspec import Struct

from appliance.agent.tools import text
from appliance.errors import Invalid

_HEADER = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d{1,9}(?:,(\d{1,9}))? @@")
_GIT_NAMES = re.compile(r'diff --git ("?)(?:a/)?(.+)\1 \1(?:b/)?\2\1')
_MOVE = re.compile(r"(rename|copy) (from|to) (.+)")
_MODE = re.compile(r"(new|new file|deleted file) mode (\d+)")


class Hunk(Struct):
    start: int | None
    """How many of the old lines come before it, if its header says."""
    lines: list[tuple[str, str]] = []
    """Each line's sign, and its text with its ending."""


class FileDiff(Struct):
    old: str = ""
    new: str = ""
    """Empty for a file that is not there."""
    copy: bool = False
    executable: bool | None = None
    hunks: list[Hunk] = []


def parse(patch: str) -> list[FileDiff]:
    patch = patch.removeprefix("\ufeff")
    if patch.count("\r\n") == patch.count("\n"):
        patch = patch.replace("\r\n", "\n")
    lines = text.split(patch if patch.endswith("\n") else f"{patch}\n")
    parts: list[FileDiff] = []
    at, in_git_header = 0, False
    while at < len(lines):
        line = text.bare(lines[at])
        if line.startswith("diff --git "):
            names = _GIT_NAMES.fullmatch(line)
            name = _name(f"{names[1]}{names[2]}{names[1]}") if names else ""
            parts.append(FileDiff(name, name))
            in_git_header = True
        elif _names_files(lines, at):
            if not in_git_header:
                parts.append(FileDiff())
            parts[-1].old, parts[-1].new = _names(line[4:], text.bare(lines[at + 1])[4:], in_git_header)
            at, in_git_header = at + 1, False
        elif line.startswith("@@") and parts:
            at, in_git_header = _read_hunk(lines, at, parts[-1]) - 1, False
        elif line.startswith(("GIT binary patch", "Binary files ")):
            raise Invalid("a patch cannot change a binary file")
        elif in_git_header:
            _read_git_header(line, parts[-1])
        elif parts and line.startswith(("+", "-")) and line != "-- ":
            raise Invalid(f"line {at + 1} of the patch is outside any hunk; start each line of a hunk with ' ', + or -")
        at += 1
    if not parts or not all(part.old or part.new for part in parts):
        raise Invalid("that is not a unified diff: each file needs `--- a/PATH`, `+++ b/PATH` and `@@` hunks")
    return parts


def _names_files(lines: list[str], at: int) -> bool:
    return [line[:4] for line in lines[at : at + 2]] == ["--- ", "+++ "]


def _name(written: str) -> str:
    name = written.split("\t")[0].strip()
    if len(name) > 1 and name[0] == name[-1] == '"':
        try:
            name = codecs.decode(name[1:-1].encode(), "unicode_escape").encode("latin-1").decode()
        except UnicodeError:
            raise Invalid(f"cannot read the file name {name!a}") from None
    return "" if name == "/dev/null" else name


def _names(first: str, second: str, from_git: bool) -> tuple[str, str]:
    old, new = _name(first), _name(second)
    if old[:2] in ("", "a/") and new[:2] in ("", "b/"):
        old, new = old[2:], new[2:]
    # `diff -u file.orig file` changes the second.
    return (new, new) if not from_git and new and old in (f"{new}.orig", f"{new}.old", f"{new}~") else (old, new)


def _read_git_header(line: str, part: FileDiff) -> None:
    if move := _MOVE.fullmatch(line):
        part.copy = move[1] == "copy"
        setattr(part, "old" if move[2] == "from" else "new", _name(move[3]))
    elif mode := _MODE.fullmatch(line):
        if mode[2] not in ("100644", "100755"):
            raise Invalid("a patch can change only plain files, not links or submodules")
        if mode[1] == "new" or mode[2] == "100755":
            part.executable = mode[2] == "100755"
        if mode[1] != "new":
            setattr(part, "old" if mode[1] == "new file" else "new", "")


def _read_hunk(lines: list[str], at: int, part: FileDiff) -> int:
    """Returns where the hunk ends."""
    header = _HEADER.match(lines[at])
    old, new = (int(header[2] or 1), int(header[3] or 1)) if header else (0, 0)
    hunk = Hunk(max(int(header[1]) - bool(old), 0) if header else None)
    blanks = 0
    while (at := at + 1) < len(lines):
        line = lines[at]
        if _names_files(lines, at):
            hunk_follows = "".join(lines[at + 2 : at + 3]).startswith("@@")
            if (old, new) != (1, 1) and (hunk_follows or min(old, new) <= 0):
                break
        if line == "-- \n" and old == new == 0 and header:  # The signature of a mailed patch.
            break
        if line.startswith("\\") and hunk.lines:
            hunk.lines[-1] = hunk.lines[-1][0], hunk.lines[-1][1].removesuffix("\n")
            continue
        blanks = 0 if text.bare(line) else blanks + 1
        sign, body = (" ", line) if blanks else (line[0], line[1:])
        if sign not in " +-":
            break
        hunk.lines.append((sign, body))
        old, new = old - (sign != "+"), new - (sign != "-")
    while blanks and old:  # Empty lines after a hunk are part of it only if its counts say so.
        hunk.lines.pop()
        blanks, old = blanks - 1, old + 1
    part.hunks.append(hunk)
    return at
