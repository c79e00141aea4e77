"""Routes for an organisation's templates, and for a member's dotfiles."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from appliance.errors import Forbidden, Invalid
from appliance.git.names import parse_repository
from appliance.names import parse_email
from daemons.control.api.common import Admin, App, Body, OrgName, SignedIn, Worker
from daemons.control.api.images import place_of
from daemons.control.directory import Member, Org
from daemons.control.identity.accounts import Caller
from daemons.control.images.templates import Dotfiles, Template, Wish

router = APIRouter(tags=["images"])

Line = Annotated[str, Field(max_length=16000, pattern=r"^[^\x00]*$")]
Whose = Annotated[str | None, Query(description="For root on the host, who has none of their own.")]


class Choices(Body):
    repo: str | None = Field(None, description="Cloned into the home folder.", examples=["acme/app"])
    image: str | None = Field(None, description="One of the organisation's. It wins over a dev container's.")
    size: str | None = Field(None, description="One of the organisation's sizes.")
    devcontainer: str | None = Field(
        None, max_length=1000, description="The path of devcontainer.json in the repository, or `none`."
    )


class NewTemplate(Choices):
    description: str = Field("", max_length=200)
    env: dict[str, str] = Field({}, description="Every member can read these.")
    command: Line | None = Field(None, description="Run once in a new workspace, in its repository if it has one.")


class TemplateView(NewTemplate):
    org: str
    name: str


class NewDotfiles(Body):
    repo: str = Field(examples=["octocat/dotfiles"])
    command: Line = Field("", description="Run in the clone, in place of its install script.")


class DotfilesView(BaseModel):
    member: str
    repo: str | None
    command: str | None


def _view(org: Org, template: Template) -> TemplateView:
    wish = msgspec.structs.asdict(template.wish)
    return TemplateView(org=org.name, name=template.name, description=template.description, **wish)


@router.get("/{org}/templates")
def list_templates(app: App, caller: SignedIn, org: OrgName) -> list[TemplateView]:
    return [_view(found, each) for found in app.context.directory.orgs(org) for each in app.images.templates.of(found)]


@router.put("/{org}/templates/{name}")
def set_template(app: App, caller: Admin, org: OrgName, name: str, body: NewTemplate) -> TemplateView:
    """It replaces any of that name. Workspaces that were created from that one stay as they are."""
    found, wish = place_of(app, caller, org)[0], Wish(**body.model_dump(exclude={"description"}))
    return _view(found, app.images.templates.put(caller, found, Template(name, body.description, wish)))


@router.delete("/{org}/templates/{name}", status_code=204)
def remove_template(app: App, caller: Admin, org: OrgName, name: str) -> None:
    app.images.templates.remove(caller, place_of(app, caller, org)[0], name)


def _whose(app: App, caller: Caller, org: str, email: str | None) -> Member:
    """Dotfiles run in each of a member's workspaces, so not even an admin sets another's."""
    if caller.account and email is not None and parse_email(email) != caller.name:
        raise Forbidden("dotfiles are each member's own")
    if not caller.account and email is not None:
        return app.context.directory.member(org, email)
    if caller.member is None:
        raise Invalid("only a member has dotfiles; as root, name one with --member EMAIL")
    return caller.member


@router.get("/{org}/dotfiles")
def show_dotfiles(app: App, caller: SignedIn, org: OrgName, member: Whose = None) -> DotfilesView:
    whose = _whose(app, caller, org, member)
    repository, command = app.images.templates.dotfiles(whose.id) or (None, None)
    return DotfilesView(member=whose.email, repo=repository, command=command or None)


@router.put("/{org}/dotfiles", status_code=204)
def set_dotfiles(app: App, caller: Worker, org: OrgName, body: NewDotfiles, member: Whose = None) -> None:
    """For the workspaces that are created from now on. The repository must be public, or granted."""
    dotfiles = Dotfiles(parse_repository(body.repo).short, body.command)
    app.images.templates.set_dotfiles(caller, _whose(app, caller, org, member), dotfiles)


@router.delete("/{org}/dotfiles", status_code=204)
def remove_dotfiles(app: App, caller: Worker, org: OrgName, member: Whose = None) -> None:
    app.images.templates.set_dotfiles(caller, _whose(app, caller, org, member), None)
