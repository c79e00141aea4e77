"""A workspace's confinement, written as an OCI runtime specification."""

import os
import resource
from pathlib import Path
from typing import Any

from appliance import paths
from appliance.config import Image, Limits
from appliance.images.description import LENT_INSIDE
from appliance.wire.hostd import WorkspaceSpec
from daemons.hostd import cgroups, seccomp
from daemons.hostd.bundle import ETC_FILES, TOOLS_INSIDE, UIDS_PER_WORKSPACE, Bundle, first_uid

# What sudo can gain, inside the workspace's user namespace. Without NET_ADMIN, NET_RAW and SYS_ADMIN its root
# can change neither its link nor its mounts.
CAPABILITIES = [
    f"CAP_{name}"
    for name in ("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "NET_BIND_SERVICE", "SETFCAP",
                 "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT")
]  # fmt: skip
_MASKED = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/sys/devices/virtual/block",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
    "/sys/fs/xfs",
]
_READ_ONLY = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"]
_CPU_PERIOD = 100_000
_MOST_FILES = 65_536
_OOM_FIRST = 500


def process(command: list[str], env: dict[str, str], uid: int, gid: int, folder: str) -> dict[str, Any]:
    """It names no capabilities, and so gets the container's."""
    files = min(_MOST_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    return {
        "args": command,
        "env": [f"{name}={value}" for name, value in env.items()],
        "cwd": folder,
        "user": {"uid": uid, "gid": gid, "umask": 0o022},
        "rlimits": [{"type": "RLIMIT_NOFILE", "soft": files, "hard": files}],
        "oomScoreAdj": _OOM_FIRST,
    }


def made(target: str, kind: str, *options: str) -> dict[str, Any]:
    return {"destination": target, "type": kind, "source": kind, "options": ["nosuid", *options]}


def bound(target: str, source: Path, *options: str) -> dict[str, Any]:
    return {"destination": target, "type": "bind", "source": str(source), "options": ["bind", "nodev", *options]}


def _mounts(bundle: Bundle, image: Image, limits: Limits) -> list[dict[str, Any]]:
    return [
        made("/proc", "proc", "nodev", "noexec"),
        made("/dev", "tmpfs", "mode=755", "size=1m"),
        made("/dev/pts", "devpts", "noexec", "newinstance", "ptmxmode=0666", "mode=0620", "gid=5", "max=256"),
        made("/dev/shm", "tmpfs", "nodev", "mode=1777", f"size={limits.memory_bytes // 2}"),
        made("/dev/mqueue", "mqueue", "nodev", "noexec"),
        made("/sys", "sysfs", "nodev", "noexec", "ro"),
        made("/sys/fs/cgroup", "cgroup", "nodev", "noexec", "ro"),
        made("/run", "tmpfs", "nodev", "mode=755", "size=64m"),
        made("/run/lock", "tmpfs", "nodev", "mode=1777", "size=4m"),
        bound(image.home, bundle.home, "nosuid"),
        bound(TOOLS_INSIDE, paths.TOOLS, "nosuid", "ro"),
        bound(paths.RUNTIME_INSIDE, bundle.runtime, "nosuid", "noexec", "ro"),
        *(bound(f"/etc/{name}", bundle.runtime / name, "nosuid", "noexec", "ro") for name in ETC_FILES),
        *(bound(f"{LENT_INSIDE}/{lent.name}", lent, "ro") for lent in bundle.lent.glob("*")),
    ]


def _resources(bundle: Bundle, limits: Limits) -> dict[str, Any]:
    disk = bundle.volume.stat().st_dev
    throttle = [{"major": os.major(disk), "minor": os.minor(disk), "rate": limits.io_bytes_per_second}]
    return {
        "memory": {"limit": limits.memory_bytes} | ({"swap": limits.memory_bytes} if cgroups.can_limit_swap() else {}),
        "cpu": {"quota": int(limits.cpus * _CPU_PERIOD), "period": _CPU_PERIOD},
        "pids": {"limit": limits.processes},
        "blockIO": {"throttleReadBpsDevice": throttle, "throttleWriteBpsDevice": throttle},
        "devices": [{"allow": False, "access": "rwm"}],
    }


def container(spec: WorkspaceSpec, bundle: Bundle, image: Image, limits: Limits) -> dict[str, Any]:
    mapping = [{"containerID": 0, "hostID": first_uid(spec), "size": UIDS_PER_WORKSPACE}]
    init = process([f"{TOOLS_INSIDE}/init", "-P"], {}, 0, 0, "/")
    return {
        "ociVersion": "1.0.2",
        "root": {"path": str(bundle.root)},
        "hostname": spec.name,
        # The init only reaps. It holds no capability, and is the last that the OOM killer picks.
        "process": init | {"capabilities": {"bounding": CAPABILITIES}, "noNewPrivileges": True, "oomScoreAdj": 0},
        "mounts": _mounts(bundle, image, limits),
        "linux": {
            # runc must make the network namespace itself: given one to join, a later exec can land in the host's.
            "namespaces": [{"type": kind} for kind in ("user", "mount", "pid", "ipc", "uts", "network", "cgroup")],
            "uidMappings": mapping,
            "gidMappings": mapping,
            "cgroupsPath": f"/{cgroups.PARENT}/{spec.id}",
            "resources": _resources(bundle, limits),
            "seccomp": seccomp.profile(tuple(CAPABILITIES)),
            "sysctl": {"net.ipv4.ip_unprivileged_port_start": "0"},
            "maskedPaths": _MASKED,
            "readonlyPaths": _READ_ONLY,
        },
    }
