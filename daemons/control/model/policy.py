"""What the model proxy is told, and what a workspace is given to find it."""

from collections import defaultdict
from dataclasses import replace

import msgspec

from appliance.config import Endpoint
from appliance.policy.layers import Layers
from appliance.policy.models import QUOTA_KEYS, ModelPolicy, Terms, quota_of, terms_of
from appliance.policy.settings import EVERYTHING, selected
from appliance.providers import clients
from daemons.control.directory import Member, Org, Place, Workspace
from daemons.control.policies import Furnishings, Policies


class ModelPolicies:
    def __init__(self, policies: Policies) -> None:
        self._policies = policies
        self._store = policies.store

    def layers(self, org: Org, member: Member | None, workspace: Workspace | None) -> Layers:
        layers = self._policies.layers(org, member.id if member else None)
        if workspace is None:
            return layers
        statement = "SELECT key, value FROM settings WHERE org_id = ? AND scope = ?"
        return replace(layers, workspace=dict(self._store.execute(statement, org.id, workspace.id)))

    def pinned_endpoints(self, org: Org) -> list[Endpoint]:
        pinned = self._policies.pinned(org)
        return pinned.endpoints if pinned else []

    def endpoints(self, org: Org) -> dict[str, Endpoint]:
        stored = self._store.rows(Endpoint, "SELECT name, url, priced_as FROM model_endpoints WHERE org_id = ?", org.id)
        return {endpoint.name: endpoint for endpoint in [*stored, *self.pinned_endpoints(org)]}

    def for_daemon(self, org: Org, workspaces: list[Workspace]) -> bytes:
        served = [each for each in workspaces if not each.throwaway and each.state != "removing"]
        statement = "SELECT id, random FROM model_keys JOIN workspaces ON id = workspace_id WHERE org_id = ?"
        randoms = dict(self._store.execute(statement, org.id))
        keys = {workspace.id: clients.workspace_key(randoms[workspace.id]) for workspace in served}
        terms = self._terms(org, [*served, *self._policies.served_computers(org)])
        return msgspec.msgpack.encode(ModelPolicy(keys, terms, list(self.endpoints(org).values())))

    def _terms(self, org: Org, workspaces: list[Place]) -> dict[str, Terms]:
        if not workspaces:
            return {}
        stated: dict[str, dict[str, str]] = defaultdict(dict)
        for scope, key, value in self._store.execute("SELECT scope, key, value FROM settings WHERE org_id = ?", org.id):
            stated[scope][key] = value
        emails = dict(self._store.execute("SELECT id, email FROM members WHERE org_id = ?", org.id))
        upper, in_org = self._policies.layers(org), f"--org {org.name}"
        limits = {key: upper.effective(key).value for key in QUOTA_KEYS}
        shared = quota_of(org.id, f"the organisation {org.name}", in_org, limits)
        common, terms = terms_of(upper, shared), {}
        for workspace in workspaces:
            owner, own = workspace.owner_id or "", stated.get(workspace.id, {})
            scope, member = workspace.id if own else owner, stated.get(owner, {}) if owner else {}
            if not (own or member):
                terms[scope] = common
            elif scope not in terms:
                email, name = emails.get(owner, ""), workspace.name
                quotas = quota_of(owner, f"the member {email}", f"--member {email} {in_org}", member)
                quotas += quota_of(workspace.id, f"the workspace {name}", f"--ws {name} {in_org}", own)
                terms[scope] = terms_of(replace(upper, member=member, workspace=own), shared + quotas)
        return terms

    def furnishings(self, org: Org, owner: Member | None, workspace: Workspace) -> Furnishings:
        random = self._store.value("SELECT random FROM model_keys WHERE workspace_id = ?", workspace.id)
        if workspace.throwaway or random is None:
            return Furnishings({}, {})
        tools = self.layers(org, owner, workspace).effective("model.provider_tools").value
        search = tools == EVERYTHING or "search" in selected(tools)
        return Furnishings(clients.environment(clients.workspace_key(random)), clients.settings_files(search))
