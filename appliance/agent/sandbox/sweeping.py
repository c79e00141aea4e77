"""For a kernel with no Landlock, where mounts are all that there is.

A mount guards only what exists, so a protected path that a command makes is taken away when the command ends.
"""

import os
import shutil
from pathlib import Path

from appliance.agent.sandbox.places import Places
from appliance.agent.sandbox.warden.guard import Guard
from appliance.errors import Unavailable


def protected_now(guard: Guard) -> dict[str, str]:
    """Each with its target if it is a link, which no mount can hold in place."""
    found = {}
    waiting = list(guard.writable)
    while waiting:
        try:
            entries = list(os.scandir(folder := waiting.pop()))
        except OSError:
            # What cannot be looked into is not trusted.
            found[folder] = ""
            continue
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            if is_folder and entry.name == ".git" and not guard.lists(entry.path):
                waiting.append(entry.path)
            elif guard.protects(entry.path) or (entry.is_symlink() and guard.forbids_link(entry.path)):
                found[entry.path] = str(Path(entry).readlink()) if entry.is_symlink() else ""
            elif is_folder:
                waiting.append(entry.path)
    return found


def set_aside(before: dict[str, str], guard: Guard, places: Places) -> str:
    """Nothing is deleted, since the user may be the one who made it. Returns what to say, if anything."""
    made = sorted(path for path, _ in protected_now(guard).items() - before.items())
    if not made:
        return ""
    from tempfile import mkdtemp

    try:
        Path(places.home).mkdir(0o700, parents=True, exist_ok=True)
        aside = mkdtemp(prefix="set-aside-", dir=places.home)
        for number, path in enumerate(map(Path, made)):
            if path.as_posix() in guard.writable:
                raise OSError(f"{path} cannot be read")
            path.parent.chmod(path.parent.stat().st_mode | 0o300)
            shutil.move(path, Path(aside, f"{number}-{path.name}"))
    except OSError as error:
        raise Unavailable(f"the command made protected paths, which are still there: {made[:5]} ({error})") from None
    return f"the command made protected paths, which were moved to {aside}: {', '.join(made[:5])}"
