"""Matches paths in gitignore's syntax. A repository writes some patterns, so it must not backtrack as pathspec does."""

import unicodedata
from fnmatch import fnmatchcase


def reach(glob: str, names: list[str]) -> set[int]:
    """Each number of a path's first names that a tidy pattern matches."""
    reached = {0} if "/" in glob else set(range(len(names)))
    for step in glob.removeprefix("/").split("/"):
        if step == "**" and reached:
            reached = set(range(min(reached), len(names) + 1))
        else:
            # A name such as `[id]` is also taken as it is written.
            reached = {
                at + 1 for at in reached if at < len(names) and (names[at] == step or fnmatchcase(names[at], step))
            }
    return reached


def matches(glob: str, path: str) -> bool:
    """Whether a tidy pattern names the path, or a folder above it."""
    return bool(reach(glob, path.split("/")))


def folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold())
