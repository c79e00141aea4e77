"""Routes for images. An import or a build answers at once with its job."""

import threading
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Annotated

import anyio
from anyio import to_thread
from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field

from appliance.errors import Forbidden, Invalid, NotFound
from appliance.images import dockerfile
from appliance.images.description import DEFAULT, check_environment
from appliance.images.references import parse_reference, parse_user
from appliance.names import parse_name
from daemons.control.api.common import App, Body, OrgName, SignedIn, Worker, moment
from daemons.control.api.files import RAW, streamed_body
from daemons.control.api.jobs import JobView, job_view
from daemons.control.directory import ANY_ORG, Member, Org, Workspace
from daemons.control.identity.accounts import Caller
from daemons.control.images.builder import CONTEXT, RECEIVE_ARCHIVE, RECEIVE_CONTEXT, Order
from daemons.control.images.catalogue import Stored
from daemons.control.images.devcontainers import read_file
from daemons.control.images.jobs import Job, Kind, shell

router = APIRouter(tags=["images"])

SHORT_DIGEST = 12
_USER = "Whom workspaces run as, in place of the image's own user. One that is missing is added."
Word = Annotated[str, Query(max_length=1000, pattern=r"^[^\x00]*$")]
Fill = Callable[[Job, Workspace], object]


class ImageView(BaseModel):
    org: str
    name: str | None = Field(
        description="None for a dev container's build, and for one that was removed but is in use."
    )
    digest: str
    source: str
    user: str
    creator: str
    size: int | None
    created: datetime | None
    workspaces: int


class Pull(Body):
    name: str
    reference: str = Field(examples=["registry.example.com/team/image:tag"])
    user: str | None = Field(None, description=_USER)
    username: str | None = Field(None, max_length=1000)
    password: str = Field("", max_length=16000, description="Used for this pull, and not kept.")


class NewBuild(Body):
    name: str
    dockerfile: str = Field(description="Its text. The context is empty.")
    user: str | None = Field(None, description=_USER)


class Removed(BaseModel):
    freed: bool = Field(description="If not, its files stay until no volume or snapshot uses them.")


def place_of(app: App, caller: Caller, org: str) -> tuple[Org, Member | None]:
    """The organisation, and the caller's membership of it."""
    found = caller.org if caller.org and org == ANY_ORG else app.context.directory.org(org)
    return found, caller.member if caller.org and caller.org.id == found.id else None


def _visible(app: App, caller: Caller, org: Org) -> list[Stored]:
    """A dev container's build would show the name of a repository that the caller may not be granted."""
    stored = app.images.catalogue.where("org_id = ?", org.id)
    shown = [each for each in stored if each.name or caller.oversees or each.is_from(caller)]
    return [app.images.catalogue.default(org), *sorted(shown, key=lambda each: not each.name)]


@router.get("/{org}/images")
def list_images(app: App, caller: SignedIn, org: OrgName) -> list[ImageView]:
    return [
        ImageView(
            **{name: getattr(each, name) for name in ("name", "digest", "source", "user", "creator")},
            org=found.name,
            size=each.size or None,
            created=moment(each.created) if each.created else None,
            workspaces=app.images.catalogue.workspaces_on(each),
        )
        for found in app.context.directory.orgs(org)
        for each in _visible(app, caller, found)
    ]


@router.delete("/{org}/images/{name}")
def remove_image(app: App, caller: Worker, org: OrgName, name: str) -> Removed:
    """By its name, or the first 12 or more characters of its digest. Workspaces that use it go on working."""
    found, wanted = place_of(app, caller, org)[0], name.strip().lower()
    visible = _visible(app, caller, found)
    named = [each for each in visible if each.name == wanted]
    for each in named or (each for each in visible if len(wanted) >= SHORT_DIGEST and each.digest.startswith(wanted)):
        if each.name != DEFAULT and not (caller.administers or each.is_from(caller)):
            raise Forbidden(f"that image is {each.creator}'s; only they or an admin can remove it")
        return Removed(freed=app.images.catalogue.remove(caller, found, each))
    raise NotFound(f"{found.name} has no image {name[:80]}; see `appliance image list`")


def _order(app: App, caller: Caller, org: str, name: str, source: str, user: str | None) -> Order:
    order = Order(source, parse_name(name, "image"), user=parse_user(user) if user else "")
    found, member = place_of(app, caller, org)
    app.images.catalogue.require_may_name(caller, found, parse_name(name, "image"))
    order.may_be_root = app.images.catalogue.may_be_root(found, member.id if member else None)
    return order


def _start(app: App, caller: Caller, org: str, kind: Kind, order: Order, fill: Fill | None = None) -> Job:
    builders, (found, member) = app.images.builders, place_of(app, caller, org)

    def work(job: Job) -> None:
        with builders.builder(job, found, member, order) as builder:
            if fill:
                fill(job, builder)
            builders.finish(job, builder, order)

    return app.images.jobs.start(caller, found, kind, order.name or "", work)


@router.post("/{org}/images/pulls", status_code=202)
def pull_image(app: App, caller: Worker, org: OrgName, body: Pull) -> JobView:
    """From a registry that the caller's egress policy allows."""
    reference = parse_reference(body.reference)
    order = _order(app, caller, org, body.name, reference, body.user)
    order.reference, order.login = reference, (body.username, body.password) if body.username else None
    return job_view(app, _start(app, caller, org, "import", order).row)


@router.post("/{org}/images/builds", status_code=202)
def build_image(app: App, caller: Worker, org: OrgName, body: NewBuild) -> JobView:
    order = _order(app, caller, org, body.name, "a Dockerfile", body.user)
    app.images.builders.take_dockerfile(order, *place_of(app, caller, org), body.dockerfile.encode(), "the Dockerfile")
    return job_view(app, _start(app, caller, org, "build", order).row)


def _require_transfer(app: App, caller: Caller, org: str) -> None:
    """Or an image would carry files into a workspace where `ws cp` may not."""
    found, member = place_of(app, caller, org)
    setting = app.context.policies.layers(found, member.id if member else None).effective("file_transfer")
    if setting.value != "true" and caller.account:
        raise Forbidden(f"uploads are off: file_transfer is false, set by {setting.layer}")


async def _with_upload(
    app: App, caller: Caller, request: Request, org: str, kind: Kind, order: Order, script: str, then: Fill | None
) -> JobView:
    """Answers once the builder has the whole body, or the job has failed."""
    body, arrived = streamed_body(request), threading.Event()

    def fill(job: Job, builder: Workspace) -> None:
        def pieces() -> Iterator[bytes]:
            for piece in body(job.still):
                _require_transfer(app, caller, org)
                yield piece

        job.send(builder, shell(script), pieces())
        arrived.set()
        if then:
            then(job, builder)

    await to_thread.run_sync(_require_transfer, app, caller, org)
    job = await to_thread.run_sync(_start, app, caller, org, kind, order, fill)
    while not (arrived.is_set() or job.ended.is_set()):
        await anyio.sleep(0.05)
    return await to_thread.run_sync(job_view, app, job.row)


@router.put("/{org}/images/{name}/archive", status_code=202, openapi_extra={"requestBody": RAW})
async def import_archive(
    app: App, caller: Worker, request: Request, org: OrgName, name: str, user: str | None = None
) -> JobView:
    """The body is an OCI archive, or what `docker save` writes."""
    order = await to_thread.run_sync(_order, app, caller, org, name, "an archive", user)
    return await _with_upload(app, caller, request, org, "import", order, RECEIVE_ARCHIVE, None)


@router.put("/{org}/images/{name}/context", status_code=202, openapi_extra={"requestBody": RAW})
async def build_from_context(
    app: App,
    caller: Worker,
    request: Request,
    org: OrgName,
    name: str,
    file: Word = "Dockerfile",
    target: Word = "",
    argument: Annotated[list[str] | None, Query(description="A build argument, as NAME=VALUE.")] = None,
    user: str | None = None,
) -> JobView:
    """The body is a tar of the build's context, with the Dockerfile at `file`."""
    order = await to_thread.run_sync(_order, app, caller, org, name, "a Dockerfile", user)
    if not all("=" in each for each in argument or ()):
        raise Invalid("write a build argument as NAME=VALUE")
    order.target, order.arguments = target, dict(each.split("=", 1) for each in argument or ())
    check_environment(order.arguments)

    def read_dockerfile(job: Job, builder: Workspace) -> None:
        content = read_file(job, builder, CONTEXT, file)
        shown = "the Dockerfile" if file == dockerfile.SENT_AS else file
        app.images.builders.take_dockerfile(order, *place_of(app, caller, org), content, shown)
        if file == dockerfile.SENT_AS:
            job.run(builder, ["rm", f"{CONTEXT}/{file}"])

    return await _with_upload(app, caller, request, org, "build", order, RECEIVE_CONTEXT, read_dockerfile)
