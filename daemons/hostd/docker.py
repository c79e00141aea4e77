"""What a workspace is given so that containers can run in it. The engine is its image's, and runs inside.

`rootless` adds no capability: the engine makes user and network namespaces of its own, and their traffic leaves by
the workspace's one link. `privileged` makes the workspace's root all but whole, inside its user namespace.
"""

import os
import stat
from pathlib import Path
from typing import Any

import msgspec

from appliance.config import Image
from appliance.files import write_atomically
from appliance.paths import RUNTIME_INSIDE
from appliance.wire.hostd import Docker, WorkspaceSpec
from daemons.hostd import cgroups, kernel, oci, seccomp
from daemons.hostd.bundle import Bundle, environment, first_uid

# Not SYS_RESOURCE, with which it could raise its share of the host's watches and namespaces.
_FURTHER = ("IPC_LOCK", "MKNOD", "NET_ADMIN", "NET_RAW", "SYS_ADMIN", "SYS_PTRACE")
_PRIVILEGED = [*oci.CAPABILITIES, *(f"CAP_{name}" for name in _FURTHER)]
_NAMING = ("sethostname", "setdomainname")
"""The kernel allows these only in a namespace that the caller has made."""
_MS_SHARED = 1 << 20
_TUN = (10, 200)
_HIDDEN = "/dev/.hidden"


class _Shown(msgspec.Struct):
    """`docker.json` in the runtime folder, which the image's `docker` command reads."""

    level: Docker
    env: dict[str, str] = {}
    """For each container."""
    capabilities: list[str] = []
    """All that a container can have, unless it is in a user namespace of its own."""


def _shown(bundle: Bundle) -> Path:
    return bundle.runtime / "docker.json"


def level_in_force(bundle: Bundle) -> Docker:
    """What it was started with, which its spec may since have moved on from."""
    return msgspec.json.decode(_shown(bundle).read_bytes(), type=_Shown).level if _shown(bundle).exists() else "off"


def before_start(container: dict[str, Any], spec: WorkspaceSpec, bundle: Bundle, image: Image) -> None:
    """Widen the container's specification."""
    if spec.docker == "off":
        return
    trust = {name: value for name, value in environment(spec, image).items() if value.startswith(RUNTIME_INSIDE)}
    shown = _Shown(spec.docker, trust, _PRIVILEGED if spec.docker == "privileged" else [])
    write_atomically(_shown(bundle), msgspec.json.encode(shown), 0o644)
    # The host's own node may be closed to others, and /run takes no devices.
    devices = _devices(bundle)
    devices.mkdir()
    kernel.mount("tmpfs", devices, "tmpfs", kernel.MS_NOSUID, "mode=755,size=4k")
    os.mknod(devices / "tun", stat.S_IFCHR, os.makedev(*_TUN))
    (devices / "tun").chmod(0o666)
    _allow_nesting(container, devices / "tun", image)
    if spec.docker == "privileged":
        _give_privileges(container, bundle.volume / "docker", first_uid(spec))


def after_start(spec: WorkspaceSpec, init: int) -> None:
    if spec.docker != "off":
        # Engines expect this. It starts a new peer group, which no mount of the host's is in.
        kernel.within_mounts(Path(f"/proc/{init}/ns/mnt"), lambda: kernel.mount("", Path("/"), flags=_MS_SHARED))
    if spec.docker == "privileged":
        cgroups.delegate(spec.id, first_uid(spec))


def _devices(bundle: Bundle) -> Path:
    return bundle.folder / "devices"


def release(bundle: Bundle) -> None:
    kernel.unmount(_devices(bundle), kernel.MNT_DETACH)


def _allow_nesting(container: dict[str, Any], tun: Path, image: Image) -> None:
    owned = (f"uid={image.uid}", f"gid={image.gid}", "mode=700")
    container["mounts"] += [
        {"destination": "/dev/net/tun", "type": "bind", "source": str(tun), "options": ["bind"]},
        oci.made(f"/run/user/{image.uid}", "tmpfs", "nodev", "size=64m", *owned),
        # The kernel lets a container mount proc only where an unmasked one is mounted. That need not be reachable.
        oci.made(f"{_HIDDEN}/proc", "proc", "nodev", "noexec"),
        oci.made(_HIDDEN, "tmpfs", "nodev", "noexec", "ro", "size=4k"),
    ]
    linux = container["linux"]
    linux["resources"]["devices"].append(
        {"allow": True, "type": "c", "major": _TUN[0], "minor": _TUN[1], "access": "rw"}
    )
    # For the engine's own networks. The workspace's settings take NET_ADMIN.
    settings = [str(path) for path in Path("/proc/sys").iterdir() if path.name != "net"]
    linux["readonlyPaths"] = [*(path for path in linux["readonlyPaths"] if path != "/proc/sys"), *settings]
    linux["seccomp"] = seccomp.also_allowing(linux["seccomp"], _NAMING)


def _give_privileges(container: dict[str, Any], storage: Path, uid: int) -> None:
    # An engine's layers cannot lie on the root, which is an overlay itself.
    storage.mkdir(mode=0o710, exist_ok=True)
    os.chown(storage, uid, uid)
    for mount in container["mounts"]:
        if mount["type"] == "cgroup":
            mount["options"].remove("ro")
    container["mounts"].append(oci.bound("/var/lib/docker", storage))
    container["process"]["capabilities"]["bounding"] = _PRIVILEGED
    container["linux"] |= {"seccomp": seccomp.profile(tuple(_PRIVILEGED)), "maskedPaths": [], "readonlyPaths": []}
