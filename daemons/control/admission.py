"""Whether there may be one more workspace, and what it is given: an address, uids, and its level of Docker."""

import time
from collections.abc import Callable
from functools import cache, partial
from typing import cast

from appliance.addresses import WORKSPACES_PER_ORGANISATION, workspace_address
from appliance.audit.events import WorkspaceCreated
from appliance.errors import Conflict, Forbidden
from appliance.wire import hostd
from daemons.control.context import Context
from daemons.control.directory import PRESENT, Actor, Member, Org, Workspace
from daemons.control.sizes import Size, Sizes

MOST_WORKSPACES = 4000
"""Each takes 2^18 of the 2^30 uids that are kept for them."""


def _lowest_free(taken: list[tuple[int]], limit: int, where: str) -> int:
    free = min(set(range(len(taken) + 1)) - {slot for (slot,) in taken})
    if free >= limit:
        raise Conflict(f"{where} has its limit of {limit} workspaces, counting kept ones; remove and purge some")
    return free


class Admission:
    def __init__(self, context: Context, sizes: Sizes) -> None:
        self._context = context
        self._store = context.store
        self._directory = context.directory
        self._sizes = sizes

    def admit(
        self, actor: Actor, org: Org, workspace_id: str, name: str, owner: Member | None, image: str, size: Size
    ) -> Workspace:
        addresses = self._store.execute("SELECT address_slot FROM workspaces WHERE org_id = ?", org.id)
        address_slot = _lowest_free(addresses, WORKSPACES_PER_ORGANISATION, org.name)
        uid_slot = _lowest_free(self._store.execute("SELECT uid_slot FROM workspaces"), MOST_WORKSPACES, "this host")
        owner_id = owner.id if owner else None
        workspace = Workspace(
            workspace_id, org.id, name, owner_id, image, address_slot, uid_slot, "creating", time.time()
        )
        self.require_free_name(workspace)
        self.require_active_owner(workspace)
        self._sizes.require_quota(workspace, size)
        event = WorkspaceCreated(
            **self._directory.about(workspace, actor.name),
            owner=owner.email if owner else None,
            image=image,
            docker=self.docker(workspace),
            address=workspace_address(address_slot),
        )
        with self._context.journal.change([event], waits=True):
            self.require_active_owner(workspace)
            self._store.put("workspaces", workspace)
            self._sizes.assign(workspace, size)
        return workspace

    def require_free_name(self, workspace: Workspace) -> None:
        org, name = self._directory.org_of(workspace.org_id), workspace.name
        if self._store.value(f"SELECT 1 FROM workspaces WHERE name = ? AND org_id = ? AND {PRESENT}", name, org.id):
            raise Conflict(f"{org.name} already has a workspace named {name}")

    def require_active_owner(self, workspace: Workspace) -> None:
        owner = self._directory.owner(workspace)
        if owner and owner.suspended:
            raise Forbidden(f"{owner.email} is suspended; `appliance member resume {owner.email}` lifts that")

    def docker(self, workspace: Workspace) -> hostd.Docker:
        return _docker(self._docker_setting, workspace)

    def docker_of_many(self) -> Callable[[Workspace], hostd.Docker]:
        """For one listing. It reads each owner's policy once."""
        return partial(_docker, cache(self._docker_setting))

    def _docker_setting(self, org_id: str, owner_id: str | None) -> hostd.Docker:
        layers = self._context.policies.layers(self._directory.org_of(org_id), owner_id)
        return cast(hostd.Docker, layers.effective("docker").value)


def _docker(setting: Callable[[str, str | None], hostd.Docker], workspace: Workspace) -> hostd.Docker:
    level = "off" if workspace.builder else setting(workspace.org_id, workspace.owner_id)
    # What a throwaway runs has been pushed by someone, and vouched for by nobody.
    return "rootless" if workspace.throwaway and level == "privileged" else level
