"""The sizes that an organisation offers, each workspace's own, and the quotas that they count against."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from appliance.audit.events.volumes import SizeChanged, WorkspaceResized
from appliance.config import GIB, MIB
from appliance.errors import Conflict, Forbidden, Invalid, NotFound
from appliance.names import parse_name
from appliance.policy.settings import NO_LIMIT, nearest
from appliance.text import show_size
from daemons.control.context import Context
from daemons.control.directory import KEPT, PRESENT, Actor, Member, Org, Workspace

DEFAULT = "default"
"""What a workspace gets when no size is named: the inventory's limits, unless the organisation has its own."""
MOST_SIZES = 50
LEAST_MEMORY, LEAST_DISK = 64 * MIB, GIB // 2


class Size(NamedTuple):
    name: str
    cpus: float
    memory_bytes: int
    disk_bytes: int

    def __str__(self) -> str:
        return f"{self.cpus:g} CPUs, {show_size(self.memory_bytes)} of memory and {show_size(self.disk_bytes)} of disk"


class Quota(NamedTuple):
    key: str
    member: str | None
    used: float
    limit: float | None


# What a workspace counts for, given its size and whether it runs.
_SHARES: dict[str, Callable[[Size, bool], float]] = {
    "quota.workspaces": lambda size, runs: 1,
    "quota.disk_gb": lambda size, runs: size.disk_bytes / GIB,
    "quota.cpus": lambda size, runs: size.cpus * runs,
    "quota.memory_gb": lambda size, runs: size.memory_bytes / GIB * runs,
}


class Sizes:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store
        self._directory = context.directory
        limits = context.config.limits
        self._inventory = Size(DEFAULT, limits.cpus, limits.memory_bytes, limits.disk_bytes)

    def offered(self, org: Org) -> dict[str, Size]:
        statement = "SELECT name, cpus, memory_bytes, disk_bytes FROM sizes WHERE org_id = ? ORDER BY 2, 3, 4, 1"
        return {DEFAULT: self._inventory} | {size.name: size for size in self._store.rows(Size, statement, org.id)}

    def named(self, org: Org, name: str | None) -> Size:
        name, offered = DEFAULT if name is None else parse_name(name, "size"), self.offered(org)
        if name not in offered:
            raise NotFound(f"{org.name} has no size {name}: {nearest(name, list(offered))}")
        return offered[name]

    def define(self, actor: Actor, org: Org, size: Size) -> None:
        """Workspaces that have been given the size keep what it was then."""
        with self._context.granting:
            offered = self.offered(org)
            before = offered.get(size.name)
            if before is None and len(offered) >= MOST_SIZES:
                raise Conflict(f"{org.name} has {MOST_SIZES} sizes, which is the limit; remove one first")
            for kind in ("cpus", "memory_bytes"):
                ceiling = max(getattr(each, kind) for each in (self._inventory, before or self._inventory))
                if getattr(size, kind) > ceiling and not actor.operator:
                    raise Forbidden(f"only an operator can offer more CPUs or memory than the host's {self._inventory}")
            self._require_fit(size.disk_bytes, before or self._inventory)
            event = SizeChanged(**org.by(actor.name), name=size.name, before=before and str(before), after=str(size))
            with self._context.journal.change([event], waits=True):
                self._store.put("sizes", (org.id, *size), "REPLACE")

    def _require_fit(self, disk_bytes: int, before: Size) -> None:
        if disk_bytes > before.disk_bytes and disk_bytes > (pool := self._context.survey().pool_bytes):
            raise Invalid(f"a disk of {show_size(disk_bytes)} is larger than the whole pool, of {pool / GIB:.1f}G")

    def withdraw(self, actor: Actor, org: Org, name: str) -> None:
        size = self.named(org, name)
        if size is self._inventory:
            raise Conflict(f"the size {DEFAULT} is the inventory's; `appliance size set {DEFAULT}` replaces it")
        event = SizeChanged(**org.by(actor.name), name=size.name, before=str(size), after=None)
        with self._context.journal.change([event], waits=False):
            self._store.execute("DELETE FROM sizes WHERE org_id = ? AND name = ?", org.id, size.name)

    def of(self, workspace: Workspace) -> Size:
        statement = "SELECT name, cpus, memory_bytes, disk_bytes FROM workspace_sizes WHERE workspace_id = ?"
        for name, cpus, memory, disk in self._store.execute(statement, workspace.id):
            return Size(name, cpus or self._inventory.cpus, memory or self._inventory.memory_bytes, disk)
        return self._inventory

    def assign(self, workspace: Workspace, size: Size) -> None:
        self._store.execute("DELETE FROM workspace_sizes WHERE workspace_id = ?", workspace.id)
        if size != self._inventory:
            follows = size[:3] == self._inventory[:3]
            row = (size.name, None, None, size.disk_bytes) if follows else size
            self._store.put("workspace_sizes", (workspace.id, *row))

    def resize(self, actor: Actor, workspace: Workspace, name: str | None, disk_bytes: int | None) -> None:
        """A smaller size leaves the disk as it is."""
        before = self.of(workspace)
        if disk_bytes is not None:
            if disk_bytes < before.disk_bytes:
                raise Conflict(f"a disk cannot shrink, and {workspace.name} has {show_size(before.disk_bytes)}")
            self._require_fit(disk_bytes, before)
        size = before if name is None else self.named(self._directory.org_of(workspace.org_id), name)
        size = size._replace(disk_bytes=disk_bytes or max(size.disk_bytes, before.disk_bytes))
        # It would go on using what it was started with, while its quotas counted the less.
        if workspace.state != "stopped" and (size.cpus < before.cpus or size.memory_bytes < before.memory_bytes):
            raise Conflict(
                f"a running workspace cannot give up CPUs or memory; run `appliance ws stop {workspace.name}` first"
            )
        with self._context.granting:
            self.require_quota(workspace, size)
            about = self._directory.about(workspace, actor.name)
            with self._context.journal.change([WorkspaceResized(**about, before=str(before), after=str(size))], True):
                self.assign(workspace, size)

    def _counted(self, org: Org, which: str = PRESENT) -> list[tuple[Workspace, Size]]:
        found = self._store.rows(Workspace, f"SELECT * FROM workspaces WHERE org_id = ? AND {which}", org.id)
        return [(workspace, self.of(workspace)) for workspace in found if not workspace.throwaway]

    def _limits(self, org: Org, member: Member | None) -> Iterator[tuple[str, Member | None, float | None]]:
        """The organisation's quotas hold for all its workspaces together, and a member's for theirs."""
        for whose in dict.fromkeys([None, member]):
            layers = self._context.policies.layers(org, whose.id if whose else None)
            for key in _SHARES:
                if whose is None or key in layers.member:
                    value = layers.effective(key).value
                    yield key, whose, None if value == NO_LIMIT else float(value)

    def quotas(self, org: Org, member: Member | None) -> list[Quota]:
        counted = self._counted(org)
        return [
            Quota(key, whose.email if whose else None, _used(key, whose, counted), limit)
            for key, whose, limit in self._limits(org, member)
        ]

    def require_quota(self, workspace: Workspace, size: Size) -> None:
        """For the workspace as it is about to be. Called under `granting`. What takes no more is never refused."""
        org, owner = self._directory.org_of(workspace.org_id), self._directory.owner(workspace)
        limits = [(key, whose, limit) for key, whose, limit in self._limits(org, owner) if limit is not None]
        if workspace.throwaway or not limits:
            return
        before = self._counted(org)
        after = [each for each in before if each[0].id != workspace.id] + [(workspace, size)]
        for key, whose, limit in limits:
            if (used := _used(key, whose, after)) > max(limit, _used(key, whose, before)):
                mend = "stop" if key in ("quota.cpus", "quota.memory_gb") else "remove"
                raise Conflict(
                    f"{workspace.name} would bring {whose.email if whose else org.name} to {used:g}, where {key} "
                    f"is {limit:g}; {mend} a workspace, or ask an admin to raise that"
                )
            # Or making and removing workspaces in turn would take any amount of the pool.
            if key == "quota.disk_gb" and used > _used(key, whose, before):
                kept = _used(key, whose, [each for each in self._counted(org, KEPT) if each[0].id != workspace.id])
                if kept > limit:
                    raise Conflict(
                        f"the removed workspaces of {whose.email if whose else org.name} still have {kept:g} GB of "
                        f"disk, where {key} is {limit:g}; ask an admin to run `appliance ws purge`"
                    )


def _used(key: str, member: Member | None, counted: list[tuple[Workspace, Size]]) -> float:
    theirs = (each for each in counted if member is None or each[0].owner_id == member.id)
    return round(sum(_SHARES[key](size, workspace.state != "stopped") for workspace, size in theirs), 6)
