"""Starting and stopping workspaces. Every step can be repeated, and all state is in the kernel or under /run."""

import logging
import os
import signal
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import psutil

from appliance import paths
from appliance.audit.events.volumes import PrivilegedStart
from appliance.config import Image, Limits
from appliance.errors import Conflict, Unavailable
from appliance.policy.settings import SETTINGS
from appliance.wire import audit
from appliance.wire.hostd import WorkspaceSpec
from daemons.common.threads import KeyedLocks
from daemons.hostd import cgroups, disks, docker, kernel, links, networks, oci, runc
from daemons.hostd.bundle import Bundle, first_uid, read_image
from daemons.hostd.listeners import HandOver, open_broker_listeners
from daemons.hostd.pool import Pool
from daemons.hostd.processes import Incarnation, reap, signal_all, wait_for_exit
from daemons.hostd.programs import run
from daemons.hostd.registry_authorities import RegistryAuthorities

log = logging.getLogger(__name__)

GRACE_SECONDS = 5
BRIEF_GRACE_SECONDS = 1
_SHARES_OF_KERNEL_COUNTS = 4


@dataclass
class Workspace:
    spec: WorkspaceSpec
    image: Image
    init: Incarnation
    paused: bool = False
    entries: int = field(default_factory=time.monotonic_ns)
    """Counts commands and connections, from a number that no earlier start had."""
    unattended: set[int] = field(default_factory=set)

    @property
    def identity(self) -> dict[str, Any]:
        return _identity(self.spec)


def _identity(spec: WorkspaceSpec) -> dict[str, Any]:
    return {"chain": spec.org.id, "org": spec.org.name, "workspace": spec.name, "workspace_id": spec.id}


class Workspaces:
    def __init__(self, pool: Pool, limits: Limits, authorities: RegistryAuthorities) -> None:
        self.authorities = authorities
        self.locks = KeyedLocks()
        self.hand_over = HandOver()
        self._pool = pool
        self._limits = limits
        self._running: dict[str, Workspace] = {}
        paths.WORKSPACES.mkdir(exist_ok=True)
        paths.WORKSPACES.chmod(0o711)

    def adopt(self) -> None:
        """Take over what an earlier hostd left running, and clear away what it left half done."""
        for folder in paths.WORKSPACES.iterdir():
            bundle = Bundle(folder.name)
            with suppress(OSError):
                disks.thaw(bundle.volume)
            try:
                spec = bundle.saved_spec()
                init = msgspec.json.decode(bundle.init_file.read_bytes(), type=Incarnation)
                if spec and init.alive():
                    self._running[spec.id] = Workspace(spec, read_image(spec.image), init, runc.is_paused(spec.id))
                    self._admit_brokers(spec, init.pid)
                    continue
            except (OSError, ValueError, Unavailable) as error:
                log.warning("%s was left unfinished: %s", folder.name, error)
            try:
                self.stop(folder.name)
            except (OSError, Unavailable):
                log.exception("cannot clear %s away", folder.name)

    def renew_trust(self) -> None:
        """An install may have changed the roots or the registries under workspaces that kept running."""
        for spec in (workspace.spec for workspace in self.running()):
            with self.locks.hold(spec.id):
                if spec.id in self._running:
                    Bundle(spec.id).trust(self.authorities.certificate(spec.org.id))

    def running(self) -> list[Workspace]:
        return [workspace for workspace in list(self._running.values()) if workspace.init.alive()]

    def get(self, workspace_id: str) -> Workspace:
        workspace = self._running.get(workspace_id)
        if workspace is None or not workspace.init.alive():
            raise Conflict("the workspace is not running; start it with `appliance ws start`")
        return workspace

    def identify(self, org_id: str, address: str) -> dict[str, Any]:
        for workspace in list(self._running.values()):
            if (workspace.spec.org.id, workspace.spec.address) == (org_id, address):
                return workspace.identity | {"actor": workspace.spec.owner}
        return {"chain": org_id}

    def start(self, spec: WorkspaceSpec, create: bool) -> bool:
        """Return whether it had to be started."""
        with self.locks.hold(spec.id):
            workspace = self._running.get(spec.id)
            if workspace and workspace.init.alive() and not _must_restart(spec):
                if workspace.spec.sudo != spec.sudo:
                    _permit_sudo(workspace, spec.sudo)
                if workspace.spec.size != spec.size:
                    self._pool.grow_volume(spec.id, Bundle(spec.id).volume, spec.size.disk_bytes)
                Bundle(spec.id).show(spec.files, instead_of=workspace.spec.files)
                if not spec.github_token:
                    Bundle(spec.id).show_tokens({})
                workspace.spec = spec
                Bundle(spec.id).save_spec(spec)
                return False
            self.stop(spec.id, BRIEF_GRACE_SECONDS)
            try:
                self._running[spec.id] = self._boot(spec, create)
            except BaseException:
                self.stop(spec.id)
                raise
            return True

    def _boot(self, spec: WorkspaceSpec, create: bool) -> Workspace:
        self._pool.prepare()
        image, bundle = read_image(spec.image), Bundle(spec.id)
        cgroups.limit_all_workspaces()
        if create:
            self._pool.create_volume(spec.id, spec.size.disk_bytes)
        if spec.docker == "privileged":
            audit.record(PrivilegedStart(**_identity(spec), owner=spec.owner))
        bundle.make(spec)
        bundle.trust(self.authorities.certificate(spec.org.id))
        self._pool.mount_volume(spec.id, bundle.volume)
        self._pool.grow_volume(spec.id, bundle.volume, spec.size.disk_bytes)
        bundle.furnish_volume(spec, image)
        bundle.mount_root(spec)
        limits = msgspec.structs.replace(self._limits, **msgspec.structs.asdict(spec.size))
        container = oci.container(spec, bundle, image, limits)
        docker.before_start(container, spec, bundle, image)
        pid = runc.start(spec.id, bundle.folder, container)
        workspace = Workspace(spec, image, Incarnation.of(pid))
        try:
            _share_out_kernel_counts(pid)
            docker.after_start(spec, pid)
            if not spec.sudo:
                _permit_sudo(workspace, False)
            with kernel.opened(Path(f"/proc/{pid}/ns/net")) as network, networks.inside(spec.org.id):
                links.plug_in(spec.address, network)
            self._admit_brokers(spec, pid)
        except BaseException:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            raise
        # Written last: it is what tells a later hostd that the workspace is whole.
        bundle.init_file.write_bytes(msgspec.json.encode(workspace.init))
        return workspace

    def mount_tokens(self, workspace_id: str, tokens: dict[str, str]) -> None:
        with self.locks.hold(workspace_id):
            if not self.get(workspace_id).spec.github_token and tokens:
                raise Conflict("the workspace's profile admits no token")
            Bundle(workspace_id).show_tokens(tokens)

    def _admit_brokers(self, spec: WorkspaceSpec, init: int) -> None:
        with kernel.opened(Path(f"/proc/{init}/ns/net")) as network, kernel.within_network(network):
            listeners = open_broker_listeners(Bundle(spec.id).runtime)
        self.hand_over.replace(spec.id, listeners)

    def stop(self, workspace_id: str, grace: float = GRACE_SECONDS) -> None:
        bundle = Bundle(workspace_id)
        with self.locks.hold(workspace_id):
            if not bundle.folder.exists():
                return
            bundle.init_file.unlink(missing_ok=True)
            self.hand_over.replace(workspace_id, [])
            spec = bundle.saved_spec()
            if spec and networks.exists(spec.org.id):
                with networks.inside(spec.org.id):
                    links.unplug(spec.address)
            workspace = self._running.pop(workspace_id, None)
            if workspace and workspace.init.alive():
                _end_processes(workspace, grace)
            runc.delete(workspace_id)
            if workspace:
                reap(workspace.init.pid)
            docker.release(bundle)
            bundle.remove()

    def remove(self, workspace_id: str) -> None:
        with self.locks.hold(workspace_id):
            self.stop(workspace_id, grace=0)
            self._pool.prepare()
            self._pool.remove_volume(workspace_id)


def _must_restart(spec: WorkspaceSpec) -> bool:
    """Confinement is fixed at the start. A looser setting can wait for the next one, and a stricter cannot."""
    in_force = docker.level_in_force(Bundle(spec.id))
    return SETTINGS["docker"].stricter(in_force, spec.docker) != in_force


def _share_out_kernel_counts(init: int) -> None:
    """Watches and namespaces are counted against the host's root, which owns every workspace's user namespace."""
    limits = Path("/proc/sys/user").glob("max_*")
    script = "; ".join(f"echo {int(path.read_text()) // _SHARES_OF_KERNEL_COUNTS} >{path}" for path in limits)
    # These files show the writer's own namespace. /proc is mounted afresh, since a container's is read-only.
    run("unshare", "--mount-proc", "nsenter", "--user", "--target", str(init), "sh", "-ec", script)


def _end_processes(workspace: Workspace, grace: float) -> None:
    """The init's end takes everything with it, so the others are first given time to save their work."""
    if grace and not workspace.paused:
        others = set(runc.processes(workspace.spec.id)) - {workspace.init.pid}
        signal_all(others, signal.SIGTERM)
        # Interactive shells ignore TERM, and end on a hang-up.
        signal_all([pid for pid in others if _leads_a_terminal(pid)], signal.SIGHUP)
        deadline = time.monotonic() + grace
        for pid in others:
            wait_for_exit(pid, deadline - time.monotonic())
    signal_all([workspace.init.pid], signal.SIGKILL)
    if workspace.paused:
        runc.resume(workspace.spec.id)
    cgroups.thaw_delegated(workspace.spec.id)
    wait_for_exit(workspace.init.pid, GRACE_SECONDS)


def _leads_a_terminal(pid: int) -> bool:
    with suppress(OSError):
        return os.getsid(pid) == pid and Path(f"/proc/{pid}/fd/0").readlink().is_relative_to("/dev/pts")
    return False


def _permit_sudo(workspace: Workspace, permitted: bool) -> None:
    """Takes effect on running shells too: setuid stops working, and whatever is already privileged is ended."""
    init = workspace.init.pid
    kernel.within_mounts(Path(f"/proc/{init}/ns/mnt"), lambda: kernel.honour_setuid(Path("/"), permitted))
    if permitted:
        return
    user = first_uid(workspace.spec) + workspace.image.uid
    # Frozen, so that nothing forks between being listed and being killed.
    if not workspace.paused:
        runc.pause(workspace.spec.id)
    try:
        others = set(runc.processes(workspace.spec.id)) - {init}
        signal_all([pid for pid in others if _is_privileged(pid, user)], signal.SIGKILL)
    finally:
        if not workspace.paused:
            runc.resume(workspace.spec.id)


def _is_privileged(pid: int, user: int) -> bool:
    with suppress(OSError, psutil.NoSuchProcess):
        capable = "CapPrm:\t0000000000000000" not in Path(f"/proc/{pid}/status").read_text(errors="replace")
        return capable or set(psutil.Process(pid).uids()) != {user}
    return False
