"""Loop devices belong to the whole machine, so a lab must find and release its own."""

import json
import os
import subprocess
from pathlib import Path

from tests.lab.commands import call, wait_for


def release(disk):
    """Detach the devices backed by a file below `disk`, and wait until the kernel has let go of them."""
    if not _attached():
        return
    files = set(_files_below(disk))

    def ours():
        return [device for device, file in _attached().items() if file in files]

    for device in ours():
        # This fails, harmlessly, for a device that has just cleared itself.
        subprocess.run(["losetup", "--detach", device], capture_output=True)
    wait_for(lambda: not ours(), "the lab's loop devices to be released", seconds=60)


def _attached():
    """Files are known by name and inode: their paths were those of a mount namespace that has ended."""
    listed = call("losetup", "--list", "--json", "--output", "NAME,BACK-FILE,BACK-INO")
    devices = json.loads(listed)["loopdevices"] if listed else []
    return {d["name"]: (Path(d["back-file"]).name, d["back-ino"]) for d in devices if d["back-file"]}


def _files_below(directory):
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _files_below(entry.path)
            else:
                yield entry.name, entry.inode()
