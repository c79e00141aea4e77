"""Routes for policy: settings, egress rules and presets."""

import time
from collections.abc import Sequence
from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel, Field

from appliance.durations import parse_duration
from appliance.errors import Forbidden, Invalid
from appliance.names import parse_email
from appliance.policy.egress import Effect, Rule
from appliance.policy.hosts import WEB_PORTS, authority, parse_host, parse_pattern, parse_patterns
from appliance.policy.layers import TRAITS, Layers
from appliance.policy.risks import RISKS
from appliance.policy.settings import SETTINGS
from daemons.control.api.common import Admin, App, Body, OrgName, Overseer, SignedIn, moment, visible_workspace
from daemons.control.directory import Org
from daemons.control.identity.accounts import Caller
from daemons.control.rules import Scope

router = APIRouter(tags=["policy"])


class NewValue(Body):
    value: str
    accept_risk: bool = Field(False, description="Needed for a value that the policy lists under `risks`.")


class RuleTargets(Body):
    hosts: str = Field(description="Hosts, wildcards or URLs, parted by lines, spaces or commas; `#` starts a comment.")
    effect: Effect = "allow"
    member: str | None = None
    workspace: str | None = None


class NewRules(RuleTargets):
    duration: str | None = Field(None, examples=["1h"])


class SettingView(BaseModel):
    value: str
    set_by: str


class RiskView(BaseModel):
    key: str
    value: str
    text: str
    presets: list[str] = Field(description="Egress presets to offer once it is accepted.")
    operator_only: bool


class PolicyView(BaseModel):
    org: str
    member: str | None
    workspace: str | None
    settings: dict[str, SettingView]
    traits: dict[str, str]
    presets: dict[str, bool]
    risks: list[RiskView]


class RuleView(BaseModel):
    pattern: str
    effect: Effect
    origin: str
    expires: datetime | None
    member: str | None = None
    workspace: str | None = None


class Removed(BaseModel):
    notes: list[str]


class Explanation(BaseModel):
    host: str
    port: int
    outcome: str
    reason: str
    rule: str


class StatedPolicy(BaseModel):
    """All that decides egress, layer by layer, from which a draft can be rehearsed."""

    chain: str
    org: str
    pinned: dict[str, str]
    settings: dict[str, dict[str, str]] = Field(description="By scope: a member's id, or empty for the organisation.")
    members: dict[str, str] = Field(description="Ids by email.")
    private_destinations: list[str]
    rules: list[Sequence[str | int | float | None]] = Field(description="Host, port, effect, origin, scope, expiry.")


def _find(app: App, caller: Caller, org: str, member: str | None, workspace: str | None = None) -> tuple[Org, Scope]:
    directory = app.context.directory
    if member is not None and workspace is not None:
        raise Invalid("name a member or a workspace, not both")
    if workspace is not None:
        found = visible_workspace(app, caller, org, workspace)
        return directory.org_of(found.org_id), Scope(directory.owner(found), found)
    if not caller.oversees:
        if member is not None and parse_email(member) != caller.name:
            raise Forbidden("only an admin or an auditor can see another member's policy")
        member = caller.name
    if member is not None:
        person = directory.member(org, member)
        return directory.org_of(person.org_id), Scope(person)
    return directory.org(org), Scope()


def _rule_view(rule: Rule, scope: Scope) -> RuleView:
    return RuleView(
        pattern=authority(rule.host, rule.port),
        effect=rule.effect,
        origin=rule.origin,
        expires=moment(rule.expires) if rule.expires else None,
        member=scope.member.email if scope.member and not scope.workspace else None,
        workspace=scope.workspace.name if scope.workspace else None,
    )


@router.get("/{org}/policy")
def show_policy(
    app: App, caller: SignedIn, org: OrgName, member: str | None = None, workspace: str | None = None
) -> PolicyView:
    found, scope = _find(app, caller, org, member, workspace)
    layers = app.context.models.layers(found, scope.member, scope.workspace)
    return PolicyView(
        org=found.name,
        member=scope.member.email if scope.member else None,
        workspace=scope.workspace.name if scope.workspace else None,
        settings={key: SettingView(value=v.value, set_by=v.layer) for key in SETTINGS for v in [layers.effective(key)]},
        traits={name: layers.trait(name) for name in TRAITS},
        presets=app.context.policies.presets(found),
        risks=[RiskView(**risk._asdict()) for risk in RISKS],
    )


@router.put("/{org}/policy/settings/{key}")
def set_setting(
    app: App,
    caller: Admin,
    org: OrgName,
    key: str,
    body: NewValue,
    member: str | None = None,
    workspace: str | None = None,
) -> PolicyView:
    """Returns once every running workspace is under the new value."""
    found, scope = _find(app, caller, org, member, workspace)
    app.settings.change(caller, found, scope.member, key, body.value, scope.workspace, body.accept_risk)
    return show_policy(app, caller, org, member, workspace)


@router.delete("/{org}/policy/settings/{key}")
def unset_setting(
    app: App, caller: Admin, org: OrgName, key: str, member: str | None = None, workspace: str | None = None
) -> PolicyView:
    found, scope = _find(app, caller, org, member, workspace)
    app.settings.change(caller, found, scope.member, key, None, scope.workspace)
    return show_policy(app, caller, org, member, workspace)


@router.get("/{org}/policy/explain")
def explain(
    app: App, caller: SignedIn, org: OrgName, host: str, member: str | None = None, workspace: str | None = None
) -> Explanation:
    """The name is not resolved: whether its address is a private one shows only when it is dialled."""
    found, scope = _find(app, caller, org, member, workspace)
    pattern, policies = parse_pattern(host), app.context.policies
    name = parse_host(pattern.host)
    port = pattern.port or WEB_PORTS[not host.strip().lower().startswith("http://")]
    subject = policies.subject(found, scope.member, scope.workspace)
    decision = policies.compiled(found).policy.decide(subject, name, port, time.time())
    return Explanation(host=name, port=port, outcome=decision.outcome, reason=decision.reason, rule=decision.rule)


@router.get("/{org}/policy/stated")
def stated_policy(app: App, _: Overseer, org: OrgName) -> StatedPolicy:
    context = app.context
    found = context.directory.org(org)
    members = context.directory.members(found)
    layers: Layers = context.policies.layers(found)
    return StatedPolicy(
        chain=found.id,
        org=found.name,
        pinned=dict(layers.pinned),
        settings={"": dict(layers.organisation)}
        | {m.id: dict(context.policies.layers(found, m.id).member) for m in members},
        private_destinations=context.config.network.private_destinations,
        members={member.email: member.id for member in members},
        rules=[
            (r.host, r.port, r.effect, r.origin, r.scope, r.expires) for r in context.policies.compiled(found).rules
        ],
    )


@router.get("/{org}/egress/rules")
def list_rules(app: App, caller: SignedIn, org: OrgName) -> list[RuleView]:
    """A member sees the organisation's, their own and their workspaces'."""
    found = app.context.directory.org(org)
    members, workspaces = app.context.directory.members(found), app.context.directory.workspaces(found)
    own = {"", caller.member_id, *(each.id for each in workspaces if caller.owns(each))}
    scopes = {each.id: Scope(member=each) for each in members} | {each.id: Scope(workspace=each) for each in workspaces}
    # Not those that wait for a removed workspace to be restored.
    rules = (rule for rule in app.context.policies.compiled(found).rules if not rule.scope or rule.scope in scopes)
    return [_rule_view(rule, scopes.get(rule.scope, Scope())) for rule in rules if caller.oversees or rule.scope in own]


@router.post("/{org}/egress/rules", status_code=201)
def add_rules(app: App, caller: Admin, org: OrgName, body: NewRules) -> list[RuleView]:
    """All are added, or none. One that already stands for good is not given an end."""
    found, scope = _find(app, caller, org, body.member, body.workspace)
    seconds = None if body.duration is None else parse_duration(body.duration)
    rules = scope.rules(body.effect, parse_patterns(body.hosts, body.effect == "allow"), seconds)
    in_force = app.rules.add(caller, found, rules, scope)
    app.refusals.close_settled(found)
    return [_rule_view(rule, scope) for rule in in_force]


@router.post("/{org}/egress/rules/remove")
def remove_rules(app: App, caller: Admin, org: OrgName, body: RuleTargets) -> Removed:
    """Returns once the connections that the rules allowed are closed."""
    found, scope = _find(app, caller, org, body.member, body.workspace)
    patterns = parse_patterns(body.hosts, allowing=False)
    return Removed(notes=app.rules.remove(caller, found, scope if scope.id else None, body.effect, patterns))


@router.put("/{org}/egress/presets/{name}", status_code=204)
def enable_preset(app: App, caller: Admin, org: OrgName, name: str) -> None:
    found = app.context.directory.org(org)
    app.rules.set_preset(caller, found, name, True)
    app.refusals.close_settled(found)


@router.delete("/{org}/egress/presets/{name}", status_code=204)
def disable_preset(app: App, caller: Admin, org: OrgName, name: str) -> None:
    app.rules.set_preset(caller, app.context.directory.org(org), name, False)
