"""Names everything that would stop an install, each with its mend, before anything is changed."""

import gzip
import platform
import re
from collections.abc import Iterator
from pathlib import Path

from appliance.errors import Unavailable
from appliance.install.host import apt_sources, lockout, ports, storage
from appliance.install.host.files import text_or_empty
from appliance.install.host.machine import runs_systemd
from appliance.install.host.outcome import Outcome
from appliance.install.host.request import Request

OLDEST_KERNEL = (5, 19)
WORKSPACE_IDS = range(1 << 30, 1 << 31)

# module: the build option that provides it
KERNEL_FEATURES = {
    "overlay": "OVERLAY_FS",
    "xfs": "XFS_FS",
    "loop": "BLK_DEV_LOOP",
    "bridge": "BRIDGE",
    "veth": "VETH",
    "iptable_filter": "IP_NF_FILTER",
    "iptable_raw": "IP_NF_RAW",
    "iptable_nat": "IP_NF_NAT",
    "iptable_mangle": "IP_NF_MANGLE",
    "ip6table_filter": "IP6_NF_FILTER",
    "ip6table_nat": "IP6_NF_NAT",
    "ip6table_mangle": "IP6_NF_MANGLE",
    "ipt_REJECT": "IP_NF_TARGET_REJECT",
    "ip6t_REJECT": "IP6_NF_TARGET_REJECT",
    "nf_conntrack_netlink": "NF_CT_NETLINK",
    "xt_conntrack": "NETFILTER_XT_MATCH_CONNTRACK",
    "xt_bpf": "NETFILTER_XT_MATCH_BPF",
    "xt_owner": "NETFILTER_XT_MATCH_OWNER",
    "xt_hashlimit": "NETFILTER_XT_MATCH_HASHLIMIT",
    "xt_CT": "NETFILTER_XT_TARGET_CT",
    "xt_NFLOG": "NETFILTER_XT_TARGET_NFLOG",
    "xt_REDIRECT": "NETFILTER_XT_TARGET_REDIRECT",
}
_CAPABILITIES = {"CAP_NET_ADMIN": 12, "CAP_SYS_ADMIN": 21}
_CONTROLLERS = ("cpu", "memory", "pids")


def preflight(request: Request, check: bool) -> Outcome:
    root = Path("/")
    disk = storage.measure()
    problems = [
        *system_problems(root, platform.release()),
        *kernel_problems(root, platform.release()),
        *id_problems(root),
        *storage.problems(disk, request.pool_bytes),
        *apt_sources.problems(request.mirrors),
        *ports.problems(request.listen, request.ports),
        *(
            f"{file} is not a file on this machine: put it here, or change the path under `tls`."
            for file in request.tls_files
            if not Path(file).is_file()
        ),
        *(lockout.problems() if request.harden else []),
    ]
    if problems:
        listed = "\n".join(f"- {problem}" for problem in problems)
        raise Unavailable(f"This machine is not ready, and nothing on it was changed:\n{listed}")
    facts = {
        "systemd": runs_systemd(),
        "pool_bytes": storage.pool_size(disk, request.pool_bytes),
        "ssh_ports": lockout.ssh_ports() if request.harden else [],
    }
    return Outcome(changed=False, facts=facts)


def system_problems(root: Path, kernel: str) -> Iterator[str]:
    if not re.search(r"^ID(_LIKE)?=.*\b(debian|ubuntu)\b", text_or_empty(root / "etc/os-release"), re.MULTILINE):
        yield "This is not Debian or Ubuntu: install on Debian 12, Ubuntu 24.04 or later."
    if tuple(map(int, re.findall(r"[0-9]+", kernel)[:2])) < OLDEST_KERNEL:
        yield f"Linux {kernel} is too old: boot a kernel of version 5.19 or later."
    held = re.search(r"^CapEff:\s*(\w+)", text_or_empty(root / "proc/self/status"), re.MULTILINE)
    if lacking := [name for name, bit in _CAPABILITIES.items() if not held or not int(held[1], 16) >> bit & 1]:
        yield f"The installer lacks {' and '.join(lacking)}: run it as root, not in a confined container."
    if not (root / "dev/loop-control").exists():
        yield "/dev/loop-control is missing: run `modprobe loop`, or give this container the loop devices."
    if text_or_empty(root / "proc/sys/user/max_user_namespaces").strip() in ("", "0"):
        yield "User namespaces are off: set user.max_user_namespaces=65536 with sysctl and in /etc/sysctl.d."
    unified = text_or_empty(root / "sys/fs/cgroup/cgroup.controllers").split()
    for name in _CONTROLLERS:
        if name not in unified and not (root / "sys/fs/cgroup" / name / "tasks").exists():
            yield f"The {name} cgroup controller is off: boot with `cgroup_enable={name}`, or delegate it."


def kernel_problems(root: Path, kernel: str) -> Iterator[str]:
    """Reads what the kernel could load, and loads nothing. In a container there may be nothing to read."""
    modules = root / "lib/modules" / kernel
    index = text_or_empty(modules / "modules.dep") + text_or_empty(modules / "modules.builtin")
    packed = root / "proc/config.gz"
    options = gzip.decompress(packed.read_bytes()).decode() if packed.exists() else ""

    def is_available(module: str, option: str) -> bool:
        if (root / "sys/module" / module).exists() or f"/{module}.ko" in index:
            return True
        return f"\nCONFIG_{option}=y" in options or (not index and (not options or f"\nCONFIG_{option}=m" in options))

    if missing := [module for module, option in KERNEL_FEATURES.items() if not is_available(module, option)]:
        yield (
            f"The kernel lacks {', '.join(missing)}: boot the distribution's standard kernel, "
            f"or on Ubuntu install linux-modules-extra-{kernel}."
        )


def id_problems(root: Path) -> Iterator[str]:
    """A workspace's user must never be someone on the host."""
    for name in ("passwd", "group", "subuid", "subgid"):
        for line in text_or_empty(root / "etc" / name).splitlines():
            owner, *fields = [*line.split(":"), "", ""]
            first, count = fields[:2] if name.startswith("sub") else (fields[1], "1")
            if not (first.isdecimal() and count.isdecimal()):
                continue
            if int(first) < WORKSPACE_IDS.stop and int(first) + int(count) > WORKSPACE_IDS.start:
                yield (
                    f"/etc/{name} gives {owner} ids that workspaces use "
                    f"({WORKSPACE_IDS.start} to {WORKSPACE_IDS.stop - 1}): move them out of that range."
                )
