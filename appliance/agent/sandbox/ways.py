"""The ways in which this computer might confine a command, best first, and what each needs for a launch."""

import asyncio
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from appliance.agent.executor import Confinement, SandboxKind
from appliance.agent.sandbox import bubblewrap, environment, launch
from appliance.agent.sandbox.places import Places, real
from appliance.agent.sandbox.repository import trusted_program
from appliance.agent.sandbox.warden.guard import Guard, within

_DEVICES = [f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom")]
_LANDLOCK_SEES_SOCKETS = 9
_PRIVATE = ("/tmp", "/run")


class Way(Struct, frozen=True):
    kind: SandboxKind
    program: str = ""
    landlock: int = 0
    """Its version, if the warden is to use it."""
    own_proc: bool = True

    @property
    def only_mounts(self) -> bool:
        return self.kind == "linux-bwrap" and not self.landlock


def candidates(places: Places) -> Iterator[Way]:
    if sys.platform == "darwin":
        yield Way("macos-seatbelt", "/usr/bin/sandbox-exec")
    elif sys.platform == "linux":
        # All of the warden is imported so that it is compiled once: inside the sandbox its cache cannot be written.
        from appliance.agent.sandbox.warden import confining, kernel  # noqa: F401

        version = kernel.landlock_version()
        bwrap = trusted_program("bwrap", [places.root, *places.writable])
        for landlock in dict.fromkeys((version, 0)):
            if bwrap:
                yield Way("linux-bwrap", bwrap, landlock)
                yield Way("linux-bwrap", bwrap, landlock, own_proc=False)
            if landlock:
                yield Way("linux-landlock", "", landlock)


async def opens(way: Way, shell: str) -> bool:
    """Whether bubblewrap can make its namespaces, which takes a fifth of the time of a whole launch."""
    nowhere = asyncio.subprocess.DEVNULL
    trial = [way.program, *bubblewrap.arguments(bubblewrap.Layout("/", own_proc=False)), shell, "-c", ":"]
    with suppress(OSError):
        process = await asyncio.create_subprocess_exec(*trial, stdin=nowhere, stdout=nowhere, stderr=nowhere, env={})
        try:
            return await asyncio.wait_for(process.wait(), launch.PROBE_SECONDS) == 0
        finally:
            with suppress(ProcessLookupError):
                process.kill()
    return False


def prepare(
    way: Way,
    places: Places,
    guard: Guard,
    confinement: Confinement,
    scratch: str,
    mounted: set[str],
    plan: dict[str, Any],
) -> list[str]:
    """Adds the confinement to the warden's plan, and returns what the warden is to be started under."""
    writable = guard.writable if confinement.mode == "workspace-write" else []
    in_namespaces = way.kind == "linux-bwrap"
    temporary = "/tmp" if in_namespaces and "/tmp" not in guard.writable else scratch

    def may_write(path: str) -> bool:
        return bool(writable) and guard.covers(real(os.path.expanduser(path)))  # noqa: PTH111

    plan["env"] = environment.for_confinement(temporary, may_write) | plan["env"] | {"TMPDIR": temporary}
    if way.kind == "macos-seatbelt":
        from appliance.agent.sandbox import seatbelt

        plan["argv"] = [way.program, *seatbelt.arguments(places, guard, confinement, scratch), *plan["argv"]]
        plan["says_started"] = True
        return []
    hidden = [path for path in places.hidden if os.path.exists(path)]  # noqa: PTH110
    if way.landlock:
        plan["landlock"] = {
            "version": way.landlock,
            "guard": (guard.writable, guard.git, guard.fixed if writable else guard.writable, guard.globs),
            "scratch": [temporary, "/dev/shm"],
            "devices": ["/dev/pts", "/dev/tty", *_DEVICES] if in_namespaces else _DEVICES,
            "hidden": [] if in_namespaces else [*hidden, "/dev/pts"],
            "shown": [places.root, sys.prefix, sys.base_prefix],
            "network": confinement.network,
            "in_namespaces": in_namespaces,
        }
    if not in_namespaces:
        return []
    # The broker finds a caller in /proc by its number, so the two must count processes alike.
    plan["own_pids"] = way.own_proc or not way.landlock
    hidden += _host_sockets() if way.landlock < _LANDLOCK_SEES_SOCKETS else []
    shown = _needed(plan["env"], [*_PRIVATE, *hidden])
    shown += [path for path in guard.writable[1:] if not writable]
    tops = [*guard.writable, *shown]
    folders = [path for path in (*hidden, "/run") if Path(path).is_dir()]
    hidden = [path for path in (*hidden, "/run") if _is_seen(path, tops, ["/tmp", *folders]) and Path(path).exists()]
    layout = bubblewrap.Layout(
        places.root,
        [*writable, *([scratch] if temporary == scratch else [])],
        [*shown, *(path for path in mounted if not (Path(path).is_symlink() or places.hides(path)))],
        [path for path in hidden if path in folders],
        [path for path in hidden if path not in folders],
        scratch,
        confinement.network,
        way.own_proc,
        plan["own_pids"],
    )
    _clear_mount_points(scratch, tops)
    return [way.program, *bubblewrap.arguments(layout)]


def _is_seen(path: str, shown: list[str], covered: list[str]) -> bool:
    above = [top for top in (*shown, *covered) if top != path and within(path, top)]
    return not above or max(above, key=len) in shown


def _needed(env: dict[str, str], covered: list[str]) -> list[str]:
    """The programs that a private or hidden folder would take away, the warden among them."""
    wanted = [launch.FOLDER, real(sys.prefix), real(sys.base_prefix), launch.PYTHON, real("/etc/resolv.conf")]
    for folder in map(Path, env.get("PATH", "").split(os.pathsep)):
        if str(folder).startswith(("/tmp/", "/run/")) and ".." not in folder.parts:
            whole = folder.name == "bin" and len(folder.parts) > 3 and folder.parts[1] == "tmp"
            wanted.append(str(folder.parent if whole else folder))
    found = {path for path in wanted if any(path != top and within(path, top) for top in covered)}
    return [path for path in found if _is_seen(path, [], [*found]) and os.path.exists(path)]  # noqa: PTH110


def _host_sockets() -> list[str]:
    """A read-only mount does not stop a connection, so sockets outside the private folders are covered one by one."""
    found = []
    with suppress(OSError):
        listed = os.fsdecode(Path("/proc/net/unix").read_bytes()).splitlines()
        for path in {f"/{line.partition(' /')[2]}" for line in listed if " /" in line}:
            with suppress(OSError):
                if not path.startswith(("/run/", "/dev/")) and stat.S_ISSOCK(Path(path).stat().st_mode):
                    found.append(real(path))
    return found


def _clear_mount_points(scratch: str, tops: list[str]) -> None:
    """bubblewrap would follow a link that an earlier command left on the way to one."""
    for top in (Path(top) for top in tops if top.startswith("/tmp/")):
        for depth in range(3, len(top.parts) + 1):
            if (step := Path(scratch, *top.parts[2:depth])).is_symlink():
                step.unlink()
