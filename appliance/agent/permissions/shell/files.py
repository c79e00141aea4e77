"""The files that a command plainly names. It may touch others, which is what the sandbox is for."""

import posixpath
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from appliance.agent.permissions.shell.script import UNKNOWN, Part, Script, Word

_READERS = {
    "cat", "head", "tail", "less", "more", "grep", "egrep", "rg", "sed", "awk", "cut", "sort", "uniq", "nl", "tac",
    "od", "xxd", "strings", "base64", "diff", "jq", "cp", "mv", "ln", "tar", "zip", "source", ".",
}  # fmt: skip
_WRITE_ALL = {"rm", "rmdir", "unlink", "mv", "touch", "truncate", "tee", "shred", "chmod", "chown"}
_WRITE_LAST = {"cp", "ln", "install", "rsync"}
_MOST_PLACES = 8


def wandering(script: Script, root: str) -> Iterator[tuple[Part, list[str]]]:
    """Each part, with every folder that it may be in. A `cd` may fail or be in a subshell, so none is left out."""
    found = [here := PurePath(root).as_posix()]
    for part in script.everything:
        if part.program in ("cd", "pushd") and "-" not in part.arguments:
            here = absolute(part.operands[0].text if part.operands else "~", here)[:4096]
            found = list(dict.fromkeys([found[0], *found[1:][-_MOST_PLACES:], here]))
        yield part, found


def absolute(path: str, place: str) -> str:
    """The home folder is called `/home/~`."""
    if path.startswith("~"):
        path = "/home/~/" + path.partition("/")[2]
    return posixpath.normpath(posixpath.join(place, path)).replace("//", "/")


def named(script: Script) -> tuple[list[Word], list[Word]]:
    """What it reads, and what it writes."""
    reads, writes = list(script.inputs), list(script.outputs)
    for part in script.everything:
        program, operands = part.program, part.operands
        if program in _READERS:
            reads += operands
        if program in _WRITE_ALL:
            writes += operands
        elif program in _WRITE_LAST:
            writes += operands[-1:]
        elif program in ("sed", "perl") and any(
            text.startswith(("-i", "-pi", "--in-place")) for text in part.arguments
        ):
            writes += operands[1:]
        elif program == "dd":
            reads += [Word(text[3:]) for text in part.arguments if text.startswith("if=")]
            writes += [Word(text[3:]) for text in part.arguments if text.startswith("of=")]
    return reads, writes


def inside(script: Script, words: Iterable[Word], root: str) -> tuple[str, ...]:
    """Those in the workspace, relative to it."""
    folders = [[PurePath(root).as_posix()], *(places for _, places in wandering(script, root))][-1]
    top = folders[0].rstrip("/") + "/"
    texts = dict.fromkeys(word.text for word in words if word.text and UNKNOWN not in word.text)
    paths = (absolute(text, place) for text in texts for place in folders)
    return tuple(dict.fromkeys(path.removeprefix(top) for path in paths if path.startswith(top)))
