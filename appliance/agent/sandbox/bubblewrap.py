"""The arguments of bubblewrap, as a pure function of a layout, so that they can be made for another machine."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from msgspec import Struct

from appliance.agent.sandbox.warden.guard import within


class Layout(Struct, frozen=True):
    """Every path is absolute, exists and has no link in it. Where they nest, the deeper one decides."""

    root: str
    writable: Sequence[str] = ()
    """Include `root` unless it is to be read-only."""
    read_only: Sequence[str] = ()
    """Inside a writable folder, it cannot be renamed away either. Inside a hidden or private one, it is shown."""
    hidden_folders: Sequence[str] = ()
    hidden_files: Sequence[str] = ()
    scratch: str | None = None
    """The folder that is seen as /tmp. Without one, /tmp starts empty."""
    network: bool = False
    own_proc: bool = True
    """False where /proc is masked, as in a container: the kernel refuses a new one there."""
    own_pids: bool = True


def arguments(layout: Layout) -> list[str]:
    """What goes between `bwrap` and the command. The user namespace keeps other processes' /proc/PID/environ shut."""
    words = ["--unshare-user", "--unshare-ipc", "--cap-drop", "ALL", "--new-session"]
    if layout.own_pids:
        words += ["--unshare-pid", "--die-with-parent"]
    if not layout.network:
        words.append("--unshare-net")
    mounts = {path: ["--ro-bind", path] for path in ("/", layout.root)}
    mounts["/tmp"] = ["--bind", layout.scratch] if layout.scratch else ["--tmpfs"]
    mounts |= {path: ["--bind", path] for path in layout.writable}
    if layout.root not in layout.writable:
        mounts[layout.root] = ["--ro-bind", layout.root]
    mounts["/dev"] = ["--dev"]
    mounts["/proc"] = ["--proc"] if layout.own_proc else ["--ro-bind", "/proc"]
    guarded = {path: ["--ro-bind", path] for path in layout.read_only}
    guarded |= {path: ["--tmpfs"] for path in layout.hidden_folders}
    guarded |= {path: ["--dev-bind", "/dev/null"] for path in layout.hidden_files}
    for path in guarded:
        # A mount point cannot be renamed, so each writable folder above a guarded path is made one.
        above = [str(folder) for folder in PurePosixPath(path).parents]
        if not any(folder in guarded for folder in above):
            inside = [folder for folder in above if any(within(folder, top) for top in layout.writable)]
            mounts |= {folder: ["--bind", folder] for folder in inside if folder not in mounts}
    for path, how in sorted((mounts | guarded).items()):
        words += [*how, path]
    for path in layout.hidden_folders:
        words += ["--remount-ro", path]
    return [*words, "--chdir", layout.root, "--"]
