"""A lab's cgroups: one in each hierarchy, below the caller's own, so that the caller's limits hold."""

import errno
import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.lab.commands import wait_for


@dataclass(frozen=True)
class Hierarchy:
    mount_point: str
    # As /proc/PID/cgroup spells them; empty for cgroup v2.
    controllers: str
    directory: Path


def of_process(pid):
    mounts = [line.split() for line in Path("/proc/self/mountinfo").read_text().splitlines()]
    found = []
    for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for _, _, _, root, mount_point, *_, kind, _, options in mounts:
            is_v1 = kind == "cgroup" and set(controllers.split(",")) <= set(options.split(","))
            if is_v1 or (kind == "cgroup2" and not controllers):
                directory = Path(mount_point) / Path(path).relative_to(root)
                found.append(Hierarchy(mount_point, controllers, directory))
                break
    return found


def joining(directories):
    """A prefix that runs a command in these cgroups."""
    script = 'while [ "$1" != -- ]; do echo 0 >"$1/cgroup.procs" || exit 125; shift; done; shift; exec "$@"'
    return ["sh", "-c", script, "join-cgroups", *map(str, directories), "--"]


class Cgroups:
    def __init__(self, name):
        self.hierarchies = of_process("self")
        self.directories = [hierarchy.directory / name for hierarchy in self.hierarchies]

    def create(self):
        for hierarchy, directory in zip(self.hierarchies, self.directories, strict=True):
            directory.mkdir()
            if "cpuset" in hierarchy.controllers:
                for setting in ("cpuset.cpus", "cpuset.mems"):
                    (directory / setting).write_text((directory.parent / setting).read_text())

    def processes(self):
        pids = set()
        for group in self._groups():
            with suppress(OSError):  # It was removed meanwhile.
                pids.update(map(int, (group / "cgroup.procs").read_text().split()))
        return pids

    def destroy(self):
        wait_for(self._kill_all, "the lab's processes to end", seconds=60)
        wait_for(self._remove_all, "the lab's cgroups to empty")

    def _groups(self):
        """Children before their parents."""
        return [Path(path) for top in self.directories for path, _, _ in os.walk(top, topdown=False)]

    def _kill_all(self):
        pids = self.processes()
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        # Under cgroup v1 a paused process does not die until it is thawed.
        for group in self._groups():
            with suppress(OSError), (group / "freezer.state").open("r+") as state:
                state.write("THAWED")
        return not pids

    def _remove_all(self):
        try:
            for group in self._groups():
                group.rmdir()
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            return False
        return True
