"""Lets `git init` and `git clone` work: a repository that the command makes may have plain settings and no hooks."""

import os
import stat

from .caller import Entry
from .guard import Guard

_LONGEST = 1 << 16
_PLAIN_LINE = (
    rb'\[(core|user|extensions|(remote|branch) "[\w./-]+")\]'
    rb"|\t(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|precomposeunicode|objectformat"
    rb"|refstorage|name|email|url|fetch|tagOpt|promisor|partialclonefilter|remote|merge) = [^\\\x00-\x1f]*|"
)


class NewRepositories:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._made: set[str] = set()

    def _inside(self, path: str) -> str | None:
        above, found, inside = f"{path}/".rpartition("/.git/")
        made = found and f"{above}/.git" in self._made and not self._guard.lists(path)
        return inside.rstrip("/") if made else None

    def owns(self, path: str) -> bool:
        return self._inside(path) is not None

    def make(self, entry: Entry, mode: int) -> bool:
        """Makes the folder, if it is a new repository's own or its `hooks`."""
        above = entry.path.rpartition("/")[0]
        if entry.name == ".git" and self._guard.covers(above):
            # A neighbour with an ordinary name is protected only if it is inside something that is.
            if self._guard.lists(entry.path) or self._guard.protects(f"{above}/.git-"):
                return False
            os.mkdir(entry.name, mode, dir_fd=entry.folder)
            self._made.add(entry.path)
            return True
        if self._inside(entry.path) != "hooks":
            return False
        os.mkdir(entry.name, mode, dir_fd=entry.folder)
        return True

    def needs(self, path: str) -> bool:
        """git never runs a sample."""
        inside = self._inside(path) or ""
        return inside.startswith("hooks/") and inside.endswith(".sample")

    def tries(self, entry: Entry) -> bool:
        """Whether this is the link with which `git init` finds out if there can be links."""
        inside = self._inside(entry.path) or ""
        return len(inside) == len("tXXXXXX") and inside[0] == "t" and inside.isalnum()

    def configure(self, draft: Entry, final: Entry) -> bool:
        """Takes a copy of the draft, since the command may still have it open."""
        if self._inside(final.path) != "config" or draft.path != f"{final.path}.lock" or draft.kind != stat.S_IFREG:
            return False
        import re

        with open(os.open(draft.name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=draft.folder), "rb") as file:
            content, mode = file.read(_LONGEST), os.fstat(file.fileno()).st_mode
        if len(content) == _LONGEST or not all(re.fullmatch(_PLAIN_LINE, line) for line in content.split(b"\n")):
            return False
        os.unlink(draft.name, dir_fd=draft.folder)
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
        with open(os.open(final.name, flags, mode & 0o666, dir_fd=final.folder), "wb") as file:
            file.write(content)
        return True
