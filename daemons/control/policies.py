"""Reading policy: the inventory's pins and the stored choices, put together as the daemons will use them."""

import time
from typing import NamedTuple, Protocol

import msgspec

from appliance.addresses import ANY_PORT_ADDRESS, SERVICE_RANGE, service_address, workspace_address
from appliance.config import HostConfig, PinnedOrganisation
from appliance.git.names import dialled
from appliance.names import OPERATOR, REGISTRIES
from appliance.packages.hosts import RegistryHosts
from appliance.policy.egress import INVENTORY, PRESET, Decision, Effect, EgressPolicy, Rule, RuleSet, Subject
from appliance.policy.hosts import WEB_PORTS, Host, is_address, parse_pattern
from appliance.policy.layers import Layers
from appliance.wire.policy import OrgPolicy
from daemons.control.computers.terms import objection
from daemons.control.directory import Computer, Directory, Member, Org, Place, Workspace
from daemons.control.store import Store


class Compiled(NamedTuple):
    rules: list[Rule]
    policy: EgressPolicy
    encoded: bytes


class Furnishings(NamedTuple):
    """What a workspace is given so that its clients find a broker. None of it is secret."""

    env: dict[str, str]
    files: dict[str, str]


class BrokerPolicies(Protocol):
    def for_daemon(self, org: Org, workspaces: list[Workspace]) -> bytes: ...

    def furnishings(self, org: Org, owner: Member | None, workspace: Workspace) -> Furnishings: ...


class Policies:
    def __init__(self, store: Store, directory: Directory, config: HostConfig) -> None:
        self.config = config
        self.store = store
        self.directory = directory
        self.brokers: dict[str, BrokerPolicies] = {}
        self.registries = RegistryHosts(config.presets)
        self._compiled: dict[str, Compiled] = {}

    def pinned(self, org: Org) -> PinnedOrganisation | None:
        return next((pinned for pinned in self.config.organisations if pinned.name == org.name), None)

    def layers(self, org: Org, member_id: str | None = None) -> Layers:
        def stated(scope: str) -> dict[str, str]:
            return dict(
                self.store.execute("SELECT key, value FROM settings WHERE org_id = ? AND scope = ?", org.id, scope)
            )

        pinned = self.pinned(org)
        return Layers(pinned.policy if pinned else {}, stated(""), stated(member_id) if member_id else {})

    def presets(self, org: Org) -> dict[str, bool]:
        chosen = dict(self.store.execute("SELECT name, enabled FROM presets WHERE org_id = ?", org.id))
        return {name: bool(chosen.get(name, name in self.config.default_presets)) for name in self.config.presets}

    def rules_changed(self, org_id: str | None = None) -> None:
        """To be called inside the transaction that changes them. A change of git hosts is everyone's."""
        self._compiled = {each: found for each, found in self._compiled.items() if org_id not in (None, each)}

    def compiled(self, org: Org) -> Compiled:
        with self.store.transaction():
            if org.id not in self._compiled:
                rules = self._rules(org)
                private = self.config.network.private_destinations
                addresses = self._service_addresses(org, rules)
                rule_set = RuleSet(rules, addresses, private, self.git_hosts(), self.registries.by_pattern)
                self._compiled[org.id] = Compiled(rules, EgressPolicy(rule_set), msgspec.msgpack.encode(rule_set))
            return self._compiled[org.id]

    def git_hosts(self) -> list[str]:
        """Every organisation's, or one could push to another's repositories with a credential from elsewhere."""
        hosts = self.store.execute("SELECT host FROM github_apps UNION SELECT host FROM git_bindings ORDER BY 1")
        return [dialled(host)[0] for (host,) in hosts]

    def _rules(self, org: Org) -> list[Rule]:
        def written(patterns: list[str], effect: Effect, origin: str) -> list[Rule]:
            return [Rule(*parse_pattern(pattern), effect, origin) for pattern in patterns]

        stored = self.store.execute(
            "SELECT host, nullif(port, 0), effect, origin, scope, expires FROM rules WHERE org_id = ?", org.id
        )
        omitted = {(host, port) for host, port, effect, *_ in stored if effect == "omit"}
        pinned = self.pinned(org) or PinnedOrganisation(name=org.name)
        rules = written(pinned.deny, "deny", INVENTORY) + written(pinned.allow, "allow", INVENTORY)
        for name in (name for name, enabled in self.presets(org).items() if enabled):
            preset = written(self.config.presets[name], "allow", PRESET + name)
            rules += [rule for rule in preset if (rule.host, rule.port) not in omitted]
        return rules + [Rule(*row) for row in stored if row[2] != "omit"]

    def _service_addresses(self, org: Org, rules: list[Rule]) -> dict[str, str]:
        slots = dict(self.store.execute("SELECT host, slot FROM service_addresses WHERE org_id = ?", org.id))
        addresses = {}
        for rule in rules:
            if rule.effect == "deny" or rule.port in (None, *WEB_PORTS) or is_address(Host(rule.host)):
                continue
            if (
                rule.host not in slots
                and not rule.host.startswith("*")
                and len(slots) < SERVICE_RANGE.num_addresses - 3
            ):
                slots[rule.host] = len(slots)
                self.store.put("service_addresses", (org.id, rule.host, slots[rule.host]))
            addresses[rule.host] = service_address(slots[rule.host]) if rule.host in slots else ANY_PORT_ADDRESS
        return addresses

    def subject(self, org: Org, member: Member | None, workspace: Place | None = None) -> Subject:
        return _subject(_ways(self.layers(org, member.id if member else None)), member, workspace)

    def decide(self, workspace: Place, host: Host, port: int | None) -> Decision:
        org = self.directory.org_of(workspace.org_id)
        subject = self.subject(org, self.directory.owner(workspace), workspace)
        return self.compiled(org).policy.decide(subject, host, port, time.time())

    def served_computers(self, org: Org) -> list[Computer]:
        computers = self.directory.computers(org)
        owners = {each.owner_id for each in computers}
        members = (each for each in (self.directory.members(org) if owners else ()) if each.id in owners)
        allowed = {each.id for each in members if not objection(org, each, self.layers(org, each.id))}
        return [each for each in computers if each.owner_id in allowed]

    def for_daemons(self, org: Org) -> OrgPolicy:
        # One that is being removed stays until its link is gone: only then is draining the listeners final.
        workspaces = self.store.rows(
            Workspace,
            "SELECT * FROM workspaces WHERE org_id = ? AND state IN ('creating', 'running', 'removing')",
            org.id,
        )
        members: dict[str | None, Member] = {member.id: member for member in self.directory.members(org)}
        owners = {workspace.owner_id for workspace in workspaces}
        ways = {owner: _ways(self.layers(org, owner)) for owner in owners}
        subjects = {
            workspace_address(w.address_slot): _subject(ways[w.owner_id], members.get(w.owner_id), w)
            for w in workspaces
        }
        brokers = {name: broker.for_daemon(org, workspaces) for name, broker in self.brokers.items()}
        computers = {each.id: _subject(Subject(), members[each.owner_id], each) for each in self.served_computers(org)}
        return OrgPolicy(org.id, org.name, self.compiled(org).encoded, subjects, brokers, computers)


def _ways(layers: Layers) -> Subject:
    tunnelled = tuple(name for name in REGISTRIES if layers.effective(f"packages.{name}").value == "tunnel")
    return Subject(mode=layers.effective("egress.mode").value, tunnelled=tunnelled)


def _subject(ways: Subject, member: Member | None, workspace: Place | None) -> Subject:
    return msgspec.structs.replace(
        ways,
        workspace_id=workspace.id if workspace else "",
        workspace=workspace.name if workspace else "",
        member_id=member.id if member else "",
        actor=member.email if member else OPERATOR,
        computer=isinstance(workspace, Computer),
    )
