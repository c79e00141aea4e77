"""What the package proxy is told."""

from typing import Literal, NamedTuple

import msgspec

from appliance.names import REGISTRIES
from appliance.packages.names import Selector
from appliance.policy.hosts import Host, is_address
from appliance.policy.layers import Layers
from appliance.policy.packages import MIN_AGE, PackagePolicy, PackageRule, Terms
from daemons.control.directory import Member, Org, Workspace
from daemons.control.policies import Furnishings, Policies

Kind = Literal["block", "exempt"]


class StoredRule(NamedTuple):
    org_id: str
    kind: Kind
    registry: str
    name: str
    version: str
    note: str
    added_by: str
    added: float

    @property
    def selector(self) -> Selector:
        return Selector(self.registry, self.name, self.version)


def _terms(layers: Layers) -> Terms:
    publishing = [name for name in REGISTRIES if layers.effective(f"packages.{name}").value != "read-only"]
    return Terms(publishing, layers.effective(MIN_AGE).value)


class PackagePolicies:
    def __init__(self, policies: Policies) -> None:
        self._policies = policies

    def rules(self, org: Org) -> list[StoredRule]:
        return self._policies.store.rows(
            StoredRule, "SELECT * FROM package_rules WHERE org_id = ? ORDER BY kind, name, version, registry", org.id
        )

    def for_daemon(self, org: Org, workspaces: list[Workspace]) -> bytes:
        owners = sorted({workspace.owner_id or "" for workspace in workspaces})
        terms = {owner: _terms(self._policies.layers(org, owner)) for owner in owners}
        rules: dict[Kind, list[PackageRule]] = {"block": [], "exempt": []}
        for rule in self.rules(org):
            rules[rule.kind].append(PackageRule(rule.selector, rule.note))
        return msgspec.msgpack.encode(PackagePolicy(terms, rules["block"], rules["exempt"]))

    def furnishings(self, org: Org, owner: Member | None, workspace: Workspace) -> Furnishings:
        """Through a named proxy, npm 9 makes a connection for each file. Through the gateway alone, it keeps them.

        The CA is not among these: hostd keeps it, and puts it in each workspace's bundle.
        """
        served = self._policies.registries.by_pattern.items()
        hosts = [host for host, names in served if "npm" in names and host[0] != "*" and not is_address(Host(host))]
        # For npm it replaces `no_proxy`.
        return Furnishings({"NPM_CONFIG_NOPROXY": ",".join(["localhost", "127.0.0.1", workspace.name, *hosts])}, {})
