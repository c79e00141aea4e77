"""Starting and stopping workspaces. Every step can be repeated, and all state is in the kernel or under /run."""

import logging
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from appliance import paths
from appliance.audit.events.volumes import PrivilegedStart
from appliance.config import Limits
from appliance.errors import Conflict, Unavailable
from appliance.policy.settings import SETTINGS
from appliance.wire import audit
from appliance.wire.hostd import WorkspaceSpec
from daemons.common.threads import KeyedLocks
from daemons.hostd import cgroups, disks, docker, kernel, links, networks, oci, runc
from daemons.hostd.bundle import Bundle, read_image
from daemons.hostd.listeners import HandOver, open_broker_listeners, open_chat_listener
from daemons.hostd.pool import Pool
from daemons.hostd.processes import Incarnation, reap
from daemons.hostd.registry_authorities import RegistryAuthorities
from daemons.hostd.running import (
    GRACE_SECONDS,
    Workspace,
    end_processes,
    identity_of,
    permit_sudo,
    share_out_kernel_counts,
)

log = logging.getLogger(__name__)

BRIEF_GRACE_SECONDS = 1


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
            except (OSError, ValueError, Unavailable):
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
                    permit_sudo(workspace, spec.sudo)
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
            audit.record(PrivilegedStart(**identity_of(spec), owner=spec.owner))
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
            share_out_kernel_counts(pid)
            docker.after_start(spec, pid)
            if not spec.sudo:
                permit_sudo(workspace, False)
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
        self.hand_over.replace(spec.id, listeners + open_chat_listener(spec.id))

    def stop(self, workspace_id: str, grace: float = GRACE_SECONDS) -> None:
        bundle = Bundle(workspace_id)
        with self.locks.hold(workspace_id):
            if not bundle.folder.exists():
                return
            bundle.init_file.unlink(missing_ok=True)
            self.hand_over.replace(workspace_id, [])
            (paths.CHAT_MODEL_SOCKETS / workspace_id).unlink(missing_ok=True)
            spec = bundle.saved_spec()
            if spec and networks.exists(spec.org.id):
                with networks.inside(spec.org.id):
                    links.unplug(spec.address)
            workspace = self._running.pop(workspace_id, None)
            if workspace and workspace.init.alive():
                end_processes(workspace, grace)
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
