"""Images, templates and dotfiles, and the logs of long steps."""

from contextlib import suppress
from typing import NamedTuple

from fastapi import APIRouter, Response

from appliance.errors import Forbidden
from daemons.control.api import images, jobs, templates
from daemons.control.api.common import OrgName, SignedIn
from daemons.control.console.pages import Page, Visit
from daemons.control.identity.accounts import Caller
from daemons.control.images import logs

router = APIRouter(include_in_schema=False)


class Logged(NamedTuple):
    job: jobs.JobView
    lines: list[str]
    cut: bool


def _logged(page: Visit, caller: Caller, org: str, job_id: str) -> Logged:
    row = page.app.images.jobs.find(caller, org, job_id)
    return Logged(jobs.job_view(page.app, row), *logs.tail(row.log))


def logs_of(page: Visit, caller: Caller, org: str, workspace: str) -> list[Logged]:
    """Those that the caller may read, and that have something to say."""
    with suppress(Forbidden):
        found = [_logged(page, caller, org, each.id) for each in jobs.list_jobs(page.app, caller, org, workspace)]
        return [each for each in found if each.lines or each.job.state != "done"]
    return []


def choices(page: Visit, org: str) -> dict[str, list[tuple[str, str]]]:
    """For a form's lists."""
    found, services = page.app.context.directory.org(org), page.app.images
    named = [each.name for each in services.catalogue.where("org_id = ?", found.id) if each.name]
    return {
        "images": [(name, name) for name in named],
        "sizes": [(name, name) for name in page.app.workspaces.sizes.offered(found)],
        "templates": [
            (each.name, f"{each.name}: {each.description}".removesuffix(": ")) for each in services.templates.of(found)
        ],
    }


@router.get("/orgs/{org}/images")
def listing(page: Page, caller: SignedIn, org: OrgName) -> Response:
    app, org = page.app, page.app.context.directory.org(org).name
    is_theirs = caller.org is not None and caller.org.name == org
    return page.show(
        "images",
        org,
        images=page.slice(images.list_images(app, caller, org)),
        jobs=jobs.list_jobs(app, caller, org)[::-1][:10],
        templates=page.slice(templates.list_templates(app, caller, org), "templates"),
        dotfiles=templates.show_dotfiles(app, caller, org) if is_theirs else None,
        choices=choices(page, org),
    )


@router.get("/orgs/{org}/images/jobs/{job_id}")
def job(page: Page, caller: SignedIn, org: OrgName, job_id: str) -> Response:
    logged = _logged(page, caller, org, job_id)
    return page.show("job", logged.job.org, logged=logged)
