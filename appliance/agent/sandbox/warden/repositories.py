"""The changes to git's own files that ordinary work needs.

A repository that this turn's commands made may have plain settings and no hooks. In the workspace's own, a branch may
be given a remote that is already there.
"""

import errno
import os
import stat

from .caller import Entry, failure
from .guard import Guard

_LONGEST = 1 << 20
_PLAIN_LINE = (
    rb'\[(core|user|extensions|(remote|branch) "[\w./-]+")\]'
    rb"|\t(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|precomposeunicode|objectformat"
    rb"|refstorage|name|email|url|fetch|tagOpt|promisor|partialclonefilter|remote|merge) = [^\\\x00-\x1f]*|"
)
_TRACKING = (
    rb'(?m)^\[branch "[^"\\\x00-\x1f]+"\]\n'
    rb"(?:\t(?:remote = (?:%b)|(?:merge|rebase|vscode-merge-base) = [^\\\"\x00-\x20]+)\n)*(?=\[|\Z)"
)


def _is_plain(content: bytes) -> bool:
    import re

    return all(re.fullmatch(_PLAIN_LINE, line) for line in content.split(b"\n"))


def _only_tracks(old: bytes, new: bytes) -> bool:
    import re

    # git takes a remote that it does not know for a folder, whose hooks a push would run.
    remotes = [b".", *re.findall(rb'(?m)^\[remote "([\w./-]+)"\]\n\turl = ', old)]
    tracking = re.compile(_TRACKING % b"|".join(map(re.escape, remotes)))
    return not re.search(rb"\\\r?\n", old) and tracking.sub(b"", old) == tracking.sub(b"", new)


def _content(entry: Entry) -> bytes:
    with open(os.open(entry.name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=entry.folder), "rb") as file:
        if len(content := file.read(_LONGEST)) == _LONGEST:
            raise failure(errno.EFBIG)
        return content


class Repositories:
    def __init__(self, guard: Guard, made: list[str], report: int) -> None:
        """Each git folder that is made is written to `report`, and comes back in `made` for the next command."""
        self._guard, self._made, self._report = guard, set(made), report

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
            try:
                os.write(self._report, os.fsencode(entry.path)[:4095] + b"\0")
            except BlockingIOError:
                return True  # After hundreds, a later command treats the rest as the user's.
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
        """Whether this is the link with which git or libgit2 finds out if there can be links."""
        inside = self._inside(entry.path) or ""
        of_git = len(inside) == len("tXXXXXX") and inside[0] == "t" and inside.isalnum()
        return of_git or (inside.startswith("_git2_") and "/" not in inside)

    def is_new_config(self, entry: Entry) -> bool:
        return self._inside(entry.path) == "config"

    def configure(self, draft: Entry, final: Entry) -> bool:
        """Takes a copy of the draft, since the command may still have it open."""
        if final.name != "config" or draft.path != f"{final.path}.lock" or draft.kind != stat.S_IFREG:
            return False
        content = _content(draft)
        if self.is_new_config(final):
            allowed = _is_plain(content)
        else:
            own = final.path.rpartition("/")[0] in self._guard.git and not self._guard.by_law(final.path)
            allowed = own and final.kind == stat.S_IFREG and _only_tracks(_content(final), content)
        if allowed:
            at, mode = draft.folder, os.stat(draft.name, dir_fd=draft.folder).st_mode
            copy = f"config.{os.urandom(8).hex()}"
            with open(os.open(copy, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=at), "wb") as file:
                file.write(content)
                os.fchmod(file.fileno(), mode & 0o666)
            os.rename(copy, final.name, src_dir_fd=at, dst_dir_fd=at)
            os.unlink(draft.name, dir_fd=at)
        return allowed
