"""The life of workspaces. The wanted state is stored first; `converge` then makes the host match it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from appliance.addresses import workspace_address
from appliance.audit.events import WorkspaceRemoved, WorkspaceStarted, WorkspaceStopped
from appliance.errors import ApplianceError, NotFound, Unavailable
from appliance.names import OPERATOR, SYSTEM, new_id
from appliance.wire import hostd
from daemons.common.threads import KeyedLocks
from daemons.control.admission import Admission
from daemons.control.context import Context
from daemons.control.directory import Actor, Member, Org, Workspace
from daemons.control.sizes import Sizes

RETRY_SECONDS = 15
KEPT_SECONDS = 7 * 86400


class Workspaces:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store
        self._directory = context.directory
        self.locks = KeyedLocks()
        self.problems: dict[str, tuple[float, str]] = {}
        """By workspace id: when it last failed to start, and why."""
        self.amenders: list[Callable[[Workspace, hostd.WorkspaceSpec], hostd.WorkspaceSpec]] = []
        self.on_start: list[Callable[[Workspace], None]] = []
        """Told of each boot, under the workspace's lock."""
        self.before_converging: list[Callable[[Workspace], None]] = []
        self.sizes = Sizes(context)
        self.admission = Admission(context, self.sizes)

    @contextmanager
    def held(self, workspace: Workspace) -> Iterator[Workspace]:
        """The workspace as it is now, which nobody else changes meanwhile."""
        with self.locks.hold(workspace.id):
            yield self._current(workspace)

    def create(
        self, actor: Actor, org: Org, name: str, owner: Member | None, image: str | None = None, size: str | None = None
    ) -> Workspace:
        """The name has been checked, or is a throwaway's."""
        workspace_id = new_id("ws")
        image = image or self._context.survey().default_image
        if image is None:
            raise Unavailable("there is no default image; run `appliance install` to build it")
        with self.locks.hold(workspace_id):
            with self._context.granting:
                workspace = self.admission.admit(
                    actor, org, workspace_id, name, owner, image, self.sizes.named(org, size)
                )
            version = self._context.publisher.publish()
            try:
                self.converge(workspace_id)
            except ApplianceError as error:
                undone = WorkspaceRemoved(
                    **self._directory.about(workspace, SYSTEM), outcome="error", reason=str(error)
                )
                with self._context.journal.change([undone], waits=False):
                    self._set_state(workspace, "removing")
                with suppress(ApplianceError):
                    self.converge(workspace_id)
                raise type(error)(f"{name} could not be created: {error}") from error
        self._context.publisher.wait(version, drained=True)
        return self._current(workspace)

    def start(self, actor: Actor, workspace: Workspace) -> Workspace:
        with self.locks.hold(workspace.id):
            self.admission.require_active_owner(workspace)
            if self._current(workspace).state != "running" or workspace.id not in self._context.survey().running:
                event = WorkspaceStarted(**self._directory.about(workspace, actor.name))
                with self._context.granting:
                    self.sizes.require_quota(workspace._replace(state="running"), self.sizes.of(workspace))
                    with self._context.journal.change([event], waits=True):
                        self.admission.require_active_owner(workspace)
                        self._set_state(workspace, "running", only_from="stopped")
            version = self._context.publisher.publish()
            try:
                self.converge(workspace.id)
            except ApplianceError as error:
                raise type(error)(f"{workspace.name} could not be started: {error}") from error
        self._context.publisher.wait(version, drained=True)
        return self._current(workspace)

    def wake(self, actor: Actor, workspace: Workspace) -> Workspace:
        """For whoever is about to go in, and has the right to. It waits out a stop or rollback that is under way."""
        with self.held(workspace) as workspace:
            down = workspace.state == "stopped" or workspace.id in self.problems
            return self.start(actor, workspace) if down else workspace

    def stop(self, actor: Actor, workspace: Workspace, reason: str = "") -> Workspace:
        with self.locks.hold(workspace.id):
            self.mark_stopped(actor, [self._current(workspace)], reason)
            self.bring_down([workspace])
        return self._current(workspace)

    def mark_stopped(self, actor: Actor, workspaces: list[Workspace], reason: str) -> None:
        awake = [workspace for workspace in workspaces if workspace.state == "running"]
        events = [
            WorkspaceStopped(**self._directory.about(workspace, actor.name), reason=reason) for workspace in awake
        ]
        with self._context.journal.change(events, waits=False):
            for workspace in awake:
                self._set_state(workspace, "stopped", only_from="running")

    def bring_down(self, workspaces: list[Workspace]) -> None:
        self._context.take_effect()
        for workspace in workspaces:
            with self.locks.hold(workspace.id):
                self.converge(workspace.id)

    def remove(self, actor: Actor, workspace: Workspace, keep: bool = False) -> None:
        """With `keep`, its volume and snapshots stay for a week."""
        with self.held(workspace) as workspace:
            keep, now = keep and workspace.state != "creating", time.time()
            event = WorkspaceRemoved(**self._directory.about(workspace, actor.name), kept=keep)
            # This waits, though it takes away: only a recorded delete removes a volume.
            with self._context.journal.change([event], waits=True):
                self._set_state(workspace, "removing")
                if keep:
                    self._store.put("kept_volumes", (workspace.id, now, now + KEPT_SECONDS))
            self.converge(workspace.id)

    def resize(self, actor: Actor, workspace: Workspace, size: str | None, disk_bytes: int | None) -> None:
        with self.held(workspace) as workspace:
            self.sizes.resize(actor, workspace, size, disk_bytes)
            self.converge(workspace.id)

    def align(self, org: Org) -> None:
        """Apply a changed profile, or changed furnishings, to the workspaces that are running."""
        running = self._context.survey().running
        for workspace in self._directory.workspaces(org):
            found = running.get(workspace.id)
            if workspace.state == "creating" or (found and found.spec_digest != self._spec(workspace).digest()):
                with self.locks.hold(workspace.id):
                    self.converge(workspace.id)

    def reconcile(self, workspace: Workspace, found: hostd.Running | None) -> None:
        """Finish what a crash or a reboot interrupted. `found` may be stale, so it only says where to look."""
        if not found and (workspace.state == "stopped" or (workspace.state == "removed" and self._is_kept(workspace))):
            return
        if workspace.state == "running" and found and found.spec_digest == self._spec(workspace).digest():
            return
        if workspace.id in self.problems and time.monotonic() - self.problems[workspace.id][0] < RETRY_SECONDS:
            return
        with self.locks.hold(workspace.id, wait=False) as held:
            if not held or self._directory.workspace_of(workspace.id) != workspace:
                return
            lost = workspace.state == "running" and workspace.id not in self._context.survey().running
            retry = workspace.id in self.problems
            started = WorkspaceStarted(
                **self._directory.about(workspace, SYSTEM), reason="it should be running and was not"
            )
            if lost and not retry:
                self._context.journal.record([started])
            self.converge(workspace.id)
            # Only the retry that succeeds, or a damaged volume would fill the record.
            if lost and retry:
                self._context.journal.note(started)

    def converge(self, workspace_id: str) -> None:
        """Under the workspace's lock."""
        for prepare in self.before_converging:
            if (workspace := self._directory.workspace_of(workspace_id)) and workspace.state in ("running", "stopped"):
                prepare(workspace)
        workspace = self._directory.workspace_of(workspace_id)
        try:
            if workspace is None:
                pass
            elif workspace.state in ("creating", "running"):
                start = hostd.StartWorkspace(self._spec(workspace), workspace.state == "creating")
                booted = self._context.tell_hostd(start)
                self._set_state(workspace, "running", only_from="creating")
                for tell in self.on_start if booted else ():
                    tell(workspace)
                self._stop_if_suspended_meanwhile(workspace)
            elif workspace.state == "stopped":
                self._context.tell_hostd(hostd.StopWorkspace(workspace.id))
            else:
                self._release(workspace)
        except ApplianceError as error:
            if workspace and workspace.state == "running" and workspace_id not in self.problems:
                about = self._directory.about(workspace, SYSTEM)
                self._context.journal.note(WorkspaceStarted(**about, outcome="error", reason=str(error)))
            self.problems[workspace_id] = (time.monotonic(), str(error))
            raise
        self.problems.pop(workspace_id, None)

    def _stop_if_suspended_meanwhile(self, workspace: Workspace) -> None:
        owner = self._directory.owner(workspace)
        if owner and owner.suspended:
            self.mark_stopped(Actor(SYSTEM), [self._current(workspace)], "its owner is suspended")
            self.bring_down([workspace])

    def _is_kept(self, workspace: Workspace) -> bool:
        return bool(self._store.value("SELECT 1 FROM kept_volumes WHERE workspace_id = ?", workspace.id))

    def _release(self, workspace: Workspace) -> None:
        kept = self._is_kept(workspace)
        if workspace.state == "removing":
            verb = hostd.StopWorkspace(workspace.id, briskly=True) if kept else hostd.RemoveWorkspace(workspace.id)
            self._context.tell_hostd(verb)
            with self._store.transaction():
                self._set_state(workspace, "removed")
                # No right to it comes back with a kept volume, but what it was denied does.
                for table in ("sessions", "shared_ports", "requests"):
                    self._store.execute(f"DELETE FROM {table} WHERE workspace_id = ?", workspace.id)
                forget = "DELETE FROM rules WHERE org_id = ? AND scope = ? AND NOT (effect = 'deny' AND ?) RETURNING 1"
                if self._store.execute(forget, workspace.org_id, workspace.id, kept):
                    self._context.policies.rules_changed(workspace.org_id)
        elif any(self._context.publisher.health().values()):
            return
        publisher = self._context.publisher
        if not publisher.wait(publisher.publish(), drained=True) and not kept:
            self._store.execute("DELETE FROM workspaces WHERE id = ?", workspace.id)

    def _spec(self, workspace: Workspace) -> hostd.WorkspaceSpec:
        org, owner = self._directory.org_of(workspace.org_id), self._directory.owner(workspace)
        given = [broker.furnishings(org, owner, workspace) for broker in self._context.policies.brokers.values()]
        spec = hostd.WorkspaceSpec(
            id=workspace.id,
            name=workspace.name,
            org=hostd.Org(org.id, org.name),
            owner=owner.email if owner else OPERATOR,
            address=workspace_address(workspace.address_slot),
            uid_slot=workspace.uid_slot,
            image=workspace.image,
            sudo=self._context.policies.layers(org, workspace.owner_id).trait("sudo") == "yes",
            size=hostd.Size(*self.sizes.of(workspace)[1:]),
            docker=self.admission.docker(workspace),
            github_token=self._context.git.mounts_token(org, workspace.owner_id),
            env={name: value for each in given for name, value in each.env.items()},
            files={name: content for each in given for name, content in each.files.items()},
        )
        for amend in self.amenders:
            spec = amend(workspace, spec)
        return spec

    def _current(self, workspace: Workspace) -> Workspace:
        current = self._directory.workspace_of(workspace.id)
        if current is None or current.state in ("removing", "removed"):
            raise NotFound(f"{workspace.name} has been removed")
        return current

    def _set_state(self, workspace: Workspace, state: str, only_from: str | None = None) -> None:
        statement = "UPDATE workspaces SET state = ? WHERE id = ? AND state = coalesce(?, state)"
        self._store.execute(statement, state, workspace.id, only_from)
