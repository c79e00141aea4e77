"""Which paths may not be changed. File tools and commands are held to this one rule."""

import sys

_ANY_CASE = sys.platform != "linux"
PROTECTED = "is protected: tools do not change git's hooks and configuration, .appliance, or the agent itself"
GIT_CONTROLS = ("hooks", "config", "config.worktree", "commondir", "gitdir")


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def steers_git(parts: list[str]) -> bool:
    """Whether a path inside a git folder says what git runs, or where git looks for that."""
    parts = [part.casefold() for part in parts]
    if parts[0] in ("modules", "worktrees"):
        return any(part in GIT_CONTROLS for part in parts[2:])
    return parts[0] in GIT_CONTROLS


def is_reserved(relative: str) -> bool:
    """By its name alone, in any spelling that a file system takes for the same."""
    if not relative.isascii():
        relative = "".join(character for character in relative if character.isprintable())
    parts = [part.split(":")[0].rstrip(". ") for part in relative.casefold().split("/")]
    # With a HEAD, git takes the workspace itself for a git folder, and reads the `config` there.
    if ".appliance" in parts or parts[-1] == ".git" or relative == "HEAD" or (parts == ["head"] and _ANY_CASE):
        return True
    return any(part == ".git" and steers_git(parts[n + 1 :]) for n, part in enumerate(parts))


class Guard:
    """Every path is absolute, and has no link in it but perhaps its last part."""

    def __init__(self, writable: list[str], git: list[str], fixed: list[str], globs: list[str]) -> None:
        self.writable = writable
        """The workspace first."""
        self.git = git
        self.fixed = fixed
        """Protected with all that is in them, whether they exist or not."""
        self.globs = globs
        """Relative to the workspace."""
        self._fixed = tuple(f"{path.casefold()}/" for path in fixed)
        self._writable = tuple(f"{path.rstrip('/')}/" for path in writable)

    def covers(self, path: str) -> bool:
        return f"{path}/".startswith(self._writable)

    def protects(self, path: str) -> bool:
        return (
            self.lists(path)
            or any(path.startswith(top) and is_reserved(path[len(top) :]) for top in self._writable)
            or any(path.startswith(f"{git}/") and steers_git(path[len(git) + 1 :].split("/")) for git in self.git)
        )

    def lists(self, path: str) -> bool:
        return f"{path.casefold()}/".startswith(self._fixed) or self.by_law(path)

    def by_law(self, path: str) -> bool:
        return self._matches(self.globs, path, exactly=False)

    def _matches(self, globs: list[str], path: str, exactly: bool) -> bool:
        if not globs or not path.startswith(self._writable[0]):
            return False
        from .patterns import folded, reach

        names = folded(path[len(self._writable[0]) :]).split("/")
        reached = (reach(folded(glob), names) for glob in globs)
        return any(len(names) in counts if exactly else counts for counts in reached)

    def leads_to_protected(self, path: str) -> bool:
        """Whether a link here, or a move of this folder, would change what a protected name means."""
        folder = f"{path.casefold()}/"
        return any(fixed.startswith(folder) for fixed in self._fixed) or f"{path}/" in self._writable

    def forbids_link(self, path: str) -> bool:
        """A link to a folder would let what is in it be written under another name, and git writes through links."""
        globs = [glob.removeprefix("/").split("/") for glob in self.globs]
        above = [f"/{'/'.join(steps[:n])}" for steps in globs for n in range(1, len(steps)) if steps[n - 1] != "**"]
        return self.covers(path) and (
            any(within(path, git) for git in self.git)
            or "/.git/" in path.casefold()
            or self.leads_to_protected(path)
            or self.protects(path)
            or self._matches(above, path, exactly=True)
        )
