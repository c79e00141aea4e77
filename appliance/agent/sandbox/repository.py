"""What git needs to write in order to commit, and what it would run or obey outside the sandbox."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from msgspec import Struct

from appliance.agent.sandbox.warden.guard import GIT_CONTROLS

_POINTS_ELSEWHERE = re.compile(rb"hookspath|\[\s*include", re.IGNORECASE)


class Repository(Struct):
    folders: list[str] = []
    """Git folders, those of submodules and worktrees included."""
    writable: list[str] = []
    controls: list[Path] = []
    """Hooks and configuration, whether they exist or not."""


def trusted_program(name: str, untrusted: list[str]) -> str | None:
    """Looks on PATH, but not where a command could have put a program."""
    folders = [folder for folder in os.get_exec_path() if Path(folder).is_absolute()]
    for folder in folders:
        if found := shutil.which(str(Path(folder, name))):
            ways = (Path(found), _real(Path(found)))
            if not any(way.is_relative_to(top) for way in ways for top in untrusted):
                return found
    return None


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _content(path: Path) -> bytes:
    try:
        if path.is_file():
            with path.open("rb") as file:
                return file.read(1 << 20)
    except OSError:
        pass
    return b""


def _pointer(path: Path) -> Path | None:
    written = os.fsdecode(_content(path)).removeprefix("gitdir:").strip()
    return _real(path.parent / written) if written and "\0" not in written and len(written) < 4096 else None


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def _nested(folder: Path) -> list[Path]:
    found = [folder, *_entries(folder / "worktrees")]
    waiting = _entries(folder / "modules")
    while waiting:
        if not (module := waiting.pop()).is_symlink():
            if (module / "config").is_file():
                found += _nested(module)
            else:
                waiting += _entries(module)
    return found


def _settings(path: Path, root: Path) -> list[tuple[str, str]]:
    if not _POINTS_ELSEWHERE.search(_content(path)) or not (git := trusted_program("git", [str(root)])):
        return []
    asked = [git, "config", "--file", str(path), "-z", "--get-regexp", r"^(core\.hookspath|include(if\..*)?\.path)$"]
    listed = subprocess.run(asked, stdin=subprocess.DEVNULL, capture_output=True, cwd=root.anchor, check=False).stdout
    return [
        (key, value) for key, _, value in (item.partition("\n") for item in os.fsdecode(listed).split("\0")) if value
    ]


def inspect(root: Path) -> Repository:
    found = Repository()
    home = Path.home()
    users = [home / ".gitconfig", Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "git", "config")]
    found.controls += users
    top = next((folder for folder in (root, *root.parents) if os.path.lexists(folder / ".git")), root)
    entry = top / ".git"
    own = _real(entry) if entry.is_dir() else _pointer(entry)
    trees, configurations = [top], [*users, Path("/etc/gitconfig")]
    if own and _content(own / "HEAD"):
        common = _pointer(own / "commondir") or own
        # A pointer opens a folder outside only if that folder points back, or a download could open any repository.
        if own == entry or _tree(own) == top:
            found.writable.append(own.as_posix())
        elif _pointer(own / "gitdir") == entry and own.parent == common / "worktrees" and (common / "HEAD").is_file():
            found.writable.append(common.as_posix())
        for folder in dict.fromkeys([own, *_nested(common)]):
            found.folders.append(folder.as_posix())
            found.controls += [folder / name for name in GIT_CONTROLS]
            found.controls += [hook for hook in _entries(folder / "hooks") if hook.is_symlink()]
            configurations += [folder / "config", folder / "config.worktree"]
            trees += filter(None, [_tree(folder)])
        found.controls += [tree / ".git" for tree in trees if not (tree / ".git").is_dir()]
    for configuration in configurations:
        for key, value in _settings(configuration, root):
            named = Path(os.path.expanduser(value))  # noqa: PTH111
            if key == "core.hookspath":
                # Husky's hooks, in `.husky/_`, only run their namesakes in the folder above.
                hooks = [tree / (named.parent if named.name == "_" else named) for tree in trees]
                found.controls += [
                    *hooks,
                    *(hook for folder in hooks for hook in _entries(folder) if hook.is_symlink()),
                ]
            elif (included := _real(configuration.parent / named)) not in configurations:
                found.controls.append(configuration.parent / named)
                configurations.append(included)
    return found


def _tree(folder: Path) -> Path | None:
    """The working tree of a submodule's git folder."""
    written = re.search(rb"^\s*worktree = (.+)$", _content(folder / "config"), re.MULTILINE)
    return _real(folder / os.fsdecode(written[1]).strip().strip('"')) if written else None
