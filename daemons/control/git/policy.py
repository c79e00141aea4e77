"""What the git broker is told, and what a workspace is given to find it."""

from typing import NamedTuple, cast

import msgspec

from appliance.config import MIB
from appliance.git.names import GITHUB, Repository
from appliance.git.workspace import gh_environment, gitconfig
from appliance.names import OPERATOR
from appliance.policy.git import CHECKS, Action, Binding, Command, Gate, GateRules, GitPolicy, Grant, MemberPolicy
from appliance.policy.layers import Layers
from appliance.policy.settings import NO_LIMIT
from daemons.control.directory import Member, Org, Place, Workspace
from daemons.control.policies import Furnishings, Policies


class BindingRow(NamedTuple):
    id: str
    org_id: str
    host: str
    owner: str
    github_id: int | None

    @property
    def account(self) -> str:
        return f"{self.host}/{self.owner}"


class GrantRow(NamedTuple):
    repository: Repository
    member_id: str | None
    grant: Grant


def gate_of(layers: Layers) -> Gate | None:
    if layers.effective("gate.enabled").value != "true":
        return None
    actions = {check: layers.effective(f"gate.{check}").value for check in CHECKS}
    largest = layers.effective("gate.max_file_mb").value
    return Gate(
        {check: cast(Action, action) for check, action in actions.items() if action != "off"},
        None if largest == NO_LIMIT else int(float(largest) * MIB),
        layers.trait("push") == "gate, then a second person",
    )


class GitPolicies:
    def __init__(self, policies: Policies) -> None:
        self._policies = policies
        self._store = policies.store

    def bindings(self, org: Org) -> list[BindingRow]:
        return self._store.rows(BindingRow, "SELECT * FROM git_bindings WHERE org_id = ? ORDER BY host, owner", org.id)

    def grants(self, org: Org) -> list[GrantRow]:
        rows = self._store.execute(
            "SELECT host, owner, name, member_id, write, rewrite, workflows FROM git_grants "
            "JOIN git_bindings ON id = binding_id WHERE org_id = ? ORDER BY 1, 2, 3, 4",
            org.id,
        )
        return [GrantRow(Repository(*row[:3]), row[3], Grant(*map(bool, row[4:]))) for row in rows]

    def rules(self, org: Org) -> GateRules:
        rows = self._store.execute(
            "SELECT kind, name, command, seconds FROM gate_rules WHERE org_id = ? ORDER BY name", org.id
        )
        branches, paths, unscanned = (
            [row[1] for row in rows if row[0] == kind] for kind in ("branch", "path", "unscanned")
        )
        return GateRules(branches, paths, unscanned, {row[1]: Command(*row[2:]) for row in rows if row[0] == "command"})

    def mounts_token(self, org: Org, member_id: str | None) -> bool:
        return self._policies.layers(org, member_id).trait("github_token") != "never"

    def for_daemon(self, org: Org, workspaces: list[Workspace]) -> bytes:
        grants: dict[str | None, dict[str, Grant]] = {}
        for row in self.grants(org):
            grants.setdefault(row.member_id, {})[str(row.repository)] = row.grant
        places: list[Place] = [*workspaces, *self._policies.served_computers(org)]
        members = {
            owner: MemberPolicy(
                grants.get(owner, {}), gate_of(self._policies.layers(org, owner)), self.mounts_token(org, owner)
            )
            for owner in sorted({each.owner_id or "" for each in places})
        }
        bindings = {row.account: Binding(row.id, row.github_id) for row in self.bindings(org)}
        throwaways = [workspace.id for workspace in workspaces if workspace.throwaway]
        builders = [workspace.id for workspace in workspaces if workspace.builder]
        policy = GitPolicy(bindings, grants.get(None, {}), self.rules(org), members, throwaways, builders)
        return msgspec.msgpack.encode(policy)

    def hosts(self, org: Org) -> tuple[list[str], str | None]:
        """Those that git reaches through the broker, and the one that gh takes in place of GitHub."""
        bindings = self.bindings(org)
        github_hosts = [row.host for row in bindings if row.github_id is not None]
        hosts = list(dict.fromkeys([GITHUB, *(row.host for row in bindings)]))
        return hosts, github_hosts[0] if github_hosts and GITHUB not in github_hosts else None

    def furnishings(self, org: Org, owner: Member | None, workspace: Workspace) -> Furnishings:
        hosts, gh_host = self.hosts(org)
        # A git that was built elsewhere, as conda's is, would look for the system's file under its own prefix.
        env = {"GIT_CONFIG_SYSTEM": "/etc/gitconfig"} | gh_environment(gh_host)
        email = owner.email if owner else f"{OPERATOR}@{self._policies.config.domain}"
        name = (owner and owner.name) or email.partition("@")[0]
        return Furnishings(env, {"gitconfig": gitconfig(name, email, hosts)})
