"""The operator's pages: the host's health, organisations and operators."""

from fastapi import APIRouter, Response

from daemons.control.api import host, operators, people
from daemons.control.api.common import Operator
from daemons.control.console.pages import Page

router = APIRouter(include_in_schema=False)


@router.get("/host")
def health(page: Page, caller: Operator) -> Response:
    found, limits = host.status(page.app, caller), page.app.context.config.limits
    return page.show("host", health=found, warnings=page.slice(found.warnings), limits=limits)


@router.get("/organisations")
def organisations(page: Page, caller: Operator) -> Response:
    return page.show(
        "organisations",
        organisations=page.slice(people.list_orgs(page.app, caller)),
        operators=operators.list_operators(page.app, caller),
    )
