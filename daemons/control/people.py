"""Organisations and their members, those of the inventory among them."""

import json
import time
from contextlib import suppress

import msgspec

from appliance.audit.events import (
    PLATFORM_CHAIN,
    AnyEvent,
    InventoryApplied,
    MemberChanged,
    OrgCreated,
    OrgRemoved,
    RiskAccepted,
)
from appliance.errors import Conflict, Forbidden, NotFound
from appliance.names import new_id, parse_email, parse_name
from appliance.policy.risks import RISKS
from appliance.wire import chat, hostd
from daemons.control.context import Context
from daemons.control.directory import Actor, Member, Org, Workspace
from daemons.control.identity.sessions import Sessions
from daemons.control.kept import KeptVolumes
from daemons.control.workspaces import Workspaces

_INVENTORY = Actor("inventory")
_PINNED = "is in the operator's inventory; take it out there and run `appliance install` first"


def _standing(member: Member | None) -> str | None:
    if member is None:
        return None
    return ", ".join(
        filter(None, [member.role, "suspended" * member.suspended, member.name and f"named {member.name}"])
    )


class People:
    def __init__(self, context: Context, workspaces: Workspaces, sessions: Sessions, kept: KeptVolumes) -> None:
        self._context = context
        self._store = context.store
        self._directory = context.directory
        self._workspaces = workspaces
        self._sessions = sessions
        self._kept = kept

    def create_org(self, actor: Actor, name: str) -> Org:
        org = self._add_org(actor, name)
        self._record_pins(org)
        self._context.publisher.publish()
        self._context.tell_hostd(hostd.EnsureNetwork(org.id))
        return org

    def _add_org(self, actor: Actor, name: str) -> Org:
        org = Org(new_id("org"), parse_name(name, "organisation"), time.time())
        with self._context.granting:
            if any(existing.name == org.name for existing in self._directory.orgs()):
                raise Conflict(f"there is already an organisation named {org.name}")
            events = [
                OrgCreated(**org.by(actor.name) | {"chain": chain}, org_id=org.id) for chain in (PLATFORM_CHAIN, org.id)
            ]
            with self._context.journal.change(events, waits=True):
                self._store.put("orgs", org)
        return org

    def remove_org(self, actor: Actor, org: Org) -> None:
        """Its chain stays: the record outlives what it describes."""
        if self._context.policies.pinned(org):
            raise Forbidden(f"{org.name} {_PINNED}")
        with self._context.granting:
            statement = "SELECT name FROM workspaces WHERE org_id = ? AND state != 'removed' ORDER BY name"
            names = [name for (name,) in self._store.execute(statement, org.id)]
            if names:
                raise Conflict(f"{org.name} still has workspaces ({', '.join(names[:10])}); remove them first")
            if names := [kept.workspace.name for kept in self._kept.of(org)]:
                raise Conflict(
                    f"{org.name} has removed workspaces that can still be restored ({', '.join(names[:10])}); "
                    f"`appliance ws purge --org {org.name}` deletes them for good"
                )
            credentials = self._context.ask_hostd(hostd.ListCredentials(org.id), hostd.Credentials).updated
            events = [
                OrgRemoved(**org.by(actor.name) | {"chain": chain}, org_id=org.id) for chain in (PLATFORM_CHAIN, org.id)
            ]
            # Credentials and chats first: once the row is gone, nothing would come back for them.
            self._context.ask_chat(chat.Erase(org.id), hostd.Done)
            for name in credentials:
                self._context.tell_hostd(hostd.RemoveCredential(org.id, name))
            with self._context.journal.change(events, waits=False):
                self._store.execute("DELETE FROM orgs WHERE id = ?", org.id)
                self._context.policies.rules_changed()
        self._context.take_effect()
        self._context.tell_hostd(hostd.RemoveNetwork(org.id))

    def add_member(self, actor: Actor, org: Org, email: str, role: str | None) -> Member:
        """Adding someone who is already a member changes their role, if one is given."""
        email = parse_email(email)
        with self._context.granting:
            before = None
            with suppress(NotFound):
                before = self._directory.member(org.name, email)
            if before and role in (None, before.role):
                return before
            role = role or "member"
            if before and actor != _INVENTORY:
                self._require_unpinned(org, before)
            after = (
                before._replace(role=role) if before else Member(new_id("mem"), org.id, email, role, False, time.time())
            )
            with self._context.journal.change([self._event(actor, before, after)], waits=True):
                if before:
                    self._store.execute("UPDATE members SET role = ? WHERE id = ?", role, before.id)
                    self._store.execute("UPDATE accounts SET enters = false WHERE member_id = ?", before.id)
                else:
                    self._store.put("members", after)
        if before:
            self._context.take_effect()
        return after

    def set_name(self, actor: Actor, member: Member, name: str) -> Member:
        after = member._replace(name=name)
        with self._context.journal.change([] if after == member else [self._event(actor, member, after)], waits=False):
            self._store.execute("UPDATE members SET name = ? WHERE id = ?", name, member.id)
        self._workspaces.align(self._directory.org_of(member.org_id))
        return after

    def set_suspended(self, actor: Actor, member: Member, suspended: bool) -> Member:
        after = member._replace(suspended=suspended)
        events = [] if after == member else [self._event(actor, member, after)]
        with self._context.journal.change(events, waits=not suspended):
            self._store.execute("UPDATE members SET suspended = ? WHERE id = ?", suspended, member.id)
            owned = self._owned(member) if suspended else []
            if suspended:
                whose = self._context.accounts.of(member)
                self._sessions.drop(actor, whose, self._sessions.of(whose), "the member is suspended")
                self._store.execute("DELETE FROM links WHERE account_id = ?", whose.own().id)
            self._workspaces.mark_stopped(actor, owned, "its owner is suspended")
        if suspended:
            self._workspaces.bring_down(owned)
        else:
            self._context.take_effect()
        return after

    def remove_member(self, actor: Actor, member: Member) -> None:
        self._require_unpinned(self._directory.org_of(member.org_id), member)
        with self._context.granting, self._context.journal.change([self._event(actor, member, None)], waits=False):
            if owned := self._owned(member):
                names = ", ".join(workspace.name for workspace in owned[:10])
                raise Conflict(f"{member.email} still owns workspaces ({names}); remove them, or suspend the member")
            for table in ("settings", "rules"):
                self._store.execute(f"DELETE FROM {table} WHERE org_id = ? AND scope = ?", member.org_id, member.id)
            self._store.execute("DELETE FROM members WHERE id = ?", member.id)
            self._context.policies.rules_changed(member.org_id)
        self._context.take_effect()

    def _owned(self, member: Member) -> list[Workspace]:
        workspaces = self._directory.workspaces(self._directory.org_of(member.org_id))
        return [workspace for workspace in workspaces if workspace.owner_id == member.id]

    def _require_unpinned(self, org: Org, member: Member) -> None:
        pinned = self._context.policies.pinned(org)
        if pinned and any(stated.email == member.email for stated in pinned.members):
            raise Forbidden(f"{member.email} {_PINNED}")

    def _event(self, actor: Actor, before: Member | None, after: Member | None) -> AnyEvent:
        member = before or after
        assert member
        return MemberChanged(
            **self._directory.org_of(member.org_id).by(actor.name),
            member=member.email,
            member_id=member.id,
            before=_standing(before),
            after=_standing(after),
        )

    def apply_inventory(self) -> None:
        """Add what the inventory states. What it does not state is left as it is."""
        existing = {org.name for org in self._directory.orgs()}
        for pinned in self._context.config.organisations:
            if pinned.name not in existing:
                self._add_org(_INVENTORY, pinned.name)
                self._context.publisher.publish()
        for org in self._directory.orgs():
            self._record_pins(org)
        for pinned in self._context.config.organisations:
            for member in pinned.members:
                self.add_member(_INVENTORY, self._directory.org(pinned.name), member.email, member.role)

    def _record_pins(self, org: Org) -> None:
        config, pinned = self._context.config, self._context.policies.pinned(org)
        network = config.network
        lines = [
            *(f"{key} {value}" for key, value in (pinned.policy.items() if pinned else ())),
            *(f"allow {pattern}" for pattern in (pinned.allow if pinned else ())),
            *(f"deny {pattern}" for pattern in (pinned.deny if pinned else ())),
            *(
                f"model endpoint {each.name}: {each.url} {each.priced_as or ''}".strip()
                for each in (pinned.endpoints if pinned else ())
            ),
            *(
                f"model price {name}: {msgspec.json.encode(price).decode()}"
                for name, price in config.model_prices.items()
            ),
            *(f"preset {name}: {' '.join(patterns)}" for name, patterns in config.presets.items()),
            f"default presets: {' '.join(config.default_presets)}",
            *(f"private destination {grant}" for grant in [*network.private_destinations, *network.private_hosts]),
        ]
        before, after = set(json.loads(org.pinned)), set(lines)
        if before != after:
            event = InventoryApplied(
                **org.by(_INVENTORY.name), before=sorted(before - after), after=sorted(after - before)
            )
            # The installer takes such a pin only with its `accept_risk`.
            accepted = [
                RiskAccepted(**org.by(_INVENTORY.name), key=risk.key, value=risk.value, member=None, risk=risk.text)
                for risk in RISKS
                if f"{risk.key} {risk.value}" in after - before
            ]
            with self._context.journal.change([*accepted, event], waits=False):
                self._store.execute("UPDATE orgs SET pinned = ? WHERE id = ?", json.dumps(lines), org.id)
