"""The page that says who fetched a package."""

from fastapi import APIRouter, Response

from appliance.errors import Invalid, Unavailable
from daemons.control.api import packages
from daemons.control.api.common import Auditor, OrgName
from daemons.control.console.pages import Page

router = APIRouter(include_in_schema=False)


@router.get("/orgs/{org}/packages")
def who(page: Page, caller: Auditor, org: OrgName, package: str = "") -> Response:
    org, found, problem = page.app.context.directory.org(org).name, None, None
    try:
        if package.strip():
            found = packages.who_fetched(page.app, caller, org, package)
    except (Invalid, Unavailable) as error:
        problem = str(error)
    fetches = page.slice(found.fetches if found else [])
    return page.show("packages", org, asked=package.strip(), found=found, fetches=fetches, problem=problem)
