"""Layers that are built once, named by their inputs, and shared by every lab on this machine."""

import fcntl
import hashlib
import json
import os
import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(os.environ.get("APPLIANCE_LAB_CACHE", "/var/cache/appliance-lab"))
LAYERS = ROOT / "layers"
DOWNLOADS = ROOT / "downloads"
LABS = ROOT / "labs"

VERSIONS_KEPT = 8


def layer(kind, inputs, build):
    """The directory that `build(directory)` fills. It is built again when the inputs change."""
    key = hashlib.sha256(json.dumps(inputs, sort_keys=True, default=str).encode()).hexdigest()[:16]
    path = LAYERS / kind / key
    if not path.exists():
        with _locked(kind):
            if not path.exists():
                _build(path, build)
                _prune(kind)
    os.utime(path)
    return path


def versions(kind):
    """A kind's layers, the most recently used first."""
    return sorted((LAYERS / kind).glob("[0-9a-f]*"), key=lambda path: path.stat().st_mtime, reverse=True)


@contextmanager
def _locked(kind):
    # Only root may enter: the layers hold setuid programs and the lab's keys.
    ROOT.mkdir(mode=0o700, parents=True, exist_ok=True)
    (LAYERS / kind).mkdir(parents=True, exist_ok=True)
    with (LAYERS / kind / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _build(path, build):
    started = time.monotonic()
    _say(f"building the {path.parent.name} layer")
    unfinished = path.with_name("unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir()
    build(unfinished)
    unfinished.rename(path)
    _say(f"built the {path.parent.name} layer {path.name} in {time.monotonic() - started:.0f} s")


def _prune(kind):
    in_use = "".join(plan.read_text() for plan in LABS.glob("*/plan.json"))
    for path in versions(kind)[VERSIONS_KEPT:]:
        if str(path) not in in_use:
            shutil.rmtree(path)


def _say(message):
    sys.stderr.write(f"lab: {message}\n")
