"""Routes for repository owners, grants, and the gate's rules."""

from fastapi import APIRouter
from pydantic import BaseModel, Field, SecretStr

from appliance.durations import parse_duration
from appliance.errors import Invalid
from appliance.git.names import Repository, parse_account, parse_repository, shortened
from appliance.git.survey import ALWAYS_WATCHED
from appliance.names import LARGEST_CREDENTIAL
from appliance.policy.git import CHECKS, Command, Grant
from daemons.control.api.common import Admin, App, Body, Operator, OrgName, SignedIn
from daemons.control.directory import Member, Org
from daemons.control.git.grants import RuleKind, parse_rule_name

router = APIRouter(tags=["git"])

LONGEST_COMMAND_SECONDS = 3600


class Owner(Body):
    owner: str = Field(examples=["acme", "gitlab.example.com/platform"])


class NewBinding(Owner):
    token: SecretStr | None = Field(None, description="For a host with no GitHub App: TOKEN, or USER:TOKEN.")


class BindingView(BaseModel):
    owner: str
    org: str
    credential: str


class Repositories(Body):
    repositories: list[str] = Field(min_length=1, max_length=10_000, examples=[["acme/app"]])
    member: str | None = None


class NewGrant(Repositories):
    write: bool = True
    rewrite: bool = False
    workflows: bool = False


class GrantView(BaseModel):
    repository: str
    org: str
    member: str | None
    access: str


class Rule(Body):
    kind: RuleKind
    name: str = Field(description="A pattern, or a command's name.")


class NewRule(Rule):
    command: str | None = Field(None, max_length=10_000)
    timeout: str = "5m"


class CommandView(BaseModel):
    command: str
    seconds: float


class GateView(BaseModel):
    org: str
    enabled: bool
    actions: dict[str, str]
    max_file_mb: str
    branches: list[str]
    paths: list[str]
    built_in_paths: list[str]
    unscanned: list[str]
    commands: dict[str, CommandView]


@router.get("/{org}/repo-owners")
def list_bindings(app: App, _: SignedIn, org: OrgName) -> list[BindingView]:
    return [
        BindingView(
            owner=shortened(row.account), org=found.name, credential="token" if row.github_id is None else "App"
        )
        for found in app.context.directory.orgs(org)
        for row in app.context.git.bindings(found)
    ]


@router.post("/{org}/repo-owners", status_code=201)
def bind_owner(app: App, caller: Operator, org: OrgName, body: NewBinding) -> BindingView:
    """Again for the same organisation, it replaces the token and keeps the grants."""
    found, token = app.context.directory.org(org), None
    if body.token is not None:
        token = body.token.get_secret_value().removeprefix("\ufeff").strip().encode()
        if not 0 < len(token) <= LARGEST_CREDENTIAL or len(token.split()) > 1 or not token.isascii():
            raise Invalid("a token is one word of ASCII, written TOKEN or USER:TOKEN")
    row = app.git_hosts.bind(caller, found, *parse_account(body.owner), token)
    return BindingView(owner=shortened(row.account), org=found.name, credential="token" if token else "App")


@router.post("/{org}/repo-owners/remove", status_code=204)
def unbind_owner(app: App, caller: Operator, org: OrgName, body: Owner) -> None:
    app.git_hosts.unbind(caller, app.context.directory.orgs(org), *parse_account(body.owner))


def _grant_views(app: App, org: Org, only: list[Repository] | None = None) -> list[GrantView]:
    emails = {member.id: member.email for member in app.context.directory.members(org)}
    return [
        GrantView(
            repository=row.repository.short, org=org.name, member=emails.get(row.member_id or ""), access=str(row.grant)
        )
        for row in app.context.git.grants(org)
        if only is None or row.repository in only
    ]


def _find(app: App, org: str, body: Repositories) -> tuple[Org, list[Repository], Member | None]:
    repositories = list(dict.fromkeys(map(parse_repository, body.repositories)))
    found = app.grants.org_of(org, repositories)
    return found, repositories, None if body.member is None else app.context.directory.member(found.name, body.member)


@router.get("/{org}/repos")
def list_grants(app: App, caller: SignedIn, org: OrgName) -> list[GrantView]:
    views = (view for found in app.context.directory.orgs(org) for view in _grant_views(app, found))
    return [view for view in views if caller.oversees or view.member in (None, caller.name)]


@router.post("/{org}/repos")
def grant_repositories(app: App, caller: Admin, org: OrgName, body: NewGrant) -> list[GrantView]:
    """Returns every grant of these repositories. A member has what their own and everyone's give together."""
    if not body.write and (body.rewrite or body.workflows):
        raise Invalid("a read-only grant can allow neither rewriting nor workflows")
    found, repositories, member = _find(app, org, body)
    app.grants.grant(caller, found, repositories, member, Grant(body.write, body.rewrite, body.workflows))
    return _grant_views(app, found, repositories)


@router.post("/{org}/repos/remove")
def revoke_repositories(app: App, caller: Admin, org: OrgName, body: Repositories) -> list[GrantView]:
    """Returns the grants that are left, once the transfers that the others allowed are cut."""
    found, repositories, member = _find(app, org, body)
    app.grants.revoke(caller, found, repositories, member)
    return _grant_views(app, found, repositories)


@router.get("/{org}/gate")
def show_gate(app: App, _: SignedIn, org: OrgName) -> GateView:
    found = app.context.directory.org(org)
    layers, rules = app.context.policies.layers(found), app.context.git.rules(found)
    return GateView(
        org=found.name,
        enabled=layers.effective("gate.enabled").value == "true",
        actions={check: layers.effective(f"gate.{check}").value for check in CHECKS},
        max_file_mb=layers.effective("gate.max_file_mb").value,
        branches=rules.branches,
        paths=rules.paths,
        built_in_paths=list(ALWAYS_WATCHED),
        unscanned=rules.unscanned,
        commands={name: CommandView(command=each.line, seconds=each.seconds) for name, each in rules.commands.items()},
    )


@router.post("/{org}/gate/rules")
def add_gate_rule(app: App, caller: Admin, org: OrgName, body: NewRule) -> GateView:
    line, seconds = (body.command or "").replace("\r\n", "\n").strip(), parse_duration(body.timeout)
    if bool(line) != (body.kind == "command") or "\0" in line:
        raise Invalid("a command needs a name and a command line, and the other rules take a pattern alone")
    if seconds > LONGEST_COMMAND_SECONDS:
        raise Invalid(f"a command may run for at most {LONGEST_COMMAND_SECONDS // 60} minutes")
    name, command = parse_rule_name(body.kind, body.name), Command(line, seconds) if line else None
    app.grants.set_rule(caller, app.context.directory.org(org), body.kind, name, True, command)
    return show_gate(app, caller, org)


@router.post("/{org}/gate/rules/remove")
def remove_gate_rule(app: App, caller: Admin, org: OrgName, body: Rule) -> GateView:
    name = parse_rule_name(body.kind, body.name)
    app.grants.set_rule(caller, app.context.directory.org(org), body.kind, name, False, None)
    return show_gate(app, caller, org)
