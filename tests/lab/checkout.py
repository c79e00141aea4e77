"""The working tree, as a fresh clone with the uncommitted changes applied would show it."""

import hashlib
import shutil
from pathlib import Path

from tests.lab.commands import call

ROOT = Path(__file__).resolve().parents[2]


def files(*below):
    """Tracked files, and untracked ones that are not ignored, relative to the root."""
    git = ["git", "-c", f"safe.directory={ROOT}", "-C", ROOT]
    listed = call(*git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *below)
    return sorted({name for name in listed.split("\0") if (ROOT / name).is_file()})


def digest(*below):
    return {name: hashlib.sha256((ROOT / name).read_bytes()).hexdigest() for name in files(*below)}


def copy_to(destination):
    shutil.rmtree(destination, ignore_errors=True)
    for name in files():
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(ROOT / name, destination / name, follow_symlinks=False)
