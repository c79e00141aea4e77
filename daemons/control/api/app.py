"""The application: its routes, and how its errors read."""

import sqlite3
from collections.abc import Iterator
from functools import cache

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from appliance.errors import ApplianceError
from appliance.policy.roles import Need
from daemons.control.api import (
    account,
    activity,
    approvals,
    attach,
    chat,
    client,
    computers,
    credentials,
    description,
    entrances,
    files,
    github,
    host,
    images,
    jobs,
    models,
    operators,
    packages,
    people,
    policy,
    quotas,
    record,
    repos,
    signing_in,
    sso,
    telemetry,
    templates,
    volumes,
    workspaces,
)
from daemons.control.api.common import Needs
from daemons.control.api.pacing import Paced
from daemons.control.api.reception import Reception
from daemons.control.console import routes as console
from daemons.control.console.errors import error_page
from daemons.control.services import Services

ROUTERS: list[tuple[str, APIRouter]] = [
    ("/v1", signing_in.router),
    ("/v1", account.router),
    ("/v1", operators.router),
    ("/v1", attach.router),
    ("/v1", computers.router),
    ("/v1", github.router),
    ("/v1", host.router),
    ("/v1", telemetry.router),
    ("/v1", record.host_router),
    ("/v1/orgs", workspaces.router),
    ("/v1/orgs", activity.router),
    ("/v1/orgs", volumes.router),
    ("/v1/orgs", quotas.router),
    ("/v1/orgs", entrances.router),
    ("/v1/orgs", files.router),
    ("/v1/orgs", images.router),
    ("/v1/orgs", jobs.router),
    ("/v1/orgs", templates.router),
    ("/v1/orgs", chat.router),
    ("/v1/orgs", people.router),
    ("/v1/orgs", credentials.router),
    ("/v1/orgs", policy.router),
    ("/v1/orgs", approvals.router),
    ("/v1/orgs", repos.router),
    ("/v1/orgs", record.router),
    ("/v1/orgs", models.router),
    ("/v1/orgs", packages.router),
    ("/v1/orgs", sso.router),
    ("", entrances.browser_router),
    ("", client.router),
    ("", sso.browser_router),
    *(("", router) for router in console.ROUTERS),
]


def route_table() -> Iterator[tuple[str, str, Need]]:
    """Each method and path, with what it asks of its caller. A route that does not say is a fault."""
    for prefix, router in ROUTERS:
        for route in router.routes:
            assert isinstance(route, APIRoute)
            needs = [each.call.need for each in route.dependant.dependencies if isinstance(each.call, Needs)]
            if len(needs) != 1:
                raise TypeError(f"{prefix}{route.path} must name exactly one kind of caller")
            yield from ((method, prefix + route.path_format, needs[0]) for method in route.methods or ())


def _described(error: Exception) -> tuple[int, str]:
    if isinstance(error, ApplianceError):
        return error.status, str(error)
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        # The input is left out: it may be a secret.
        return 422, "; ".join(f"{'.'.join(map(str, found['loc']))}: {found['msg']}" for found in error.errors()[:5])[
            :1000
        ]
    if isinstance(error, UnicodeEncodeError):
        return 422, "the request holds text that is not valid Unicode"
    return 503, f"the state database failed: {error}"


async def _explain(request: Request, error: Exception) -> Response:
    status, message = _described(error)
    if not request.scope["path"].startswith("/v1/"):
        return await run_in_threadpool(error_page, request, status, message)
    body = {"error": message.encode(errors="backslashreplace").decode(), **getattr(error, "details", {})}
    if chat.RUNTIME.match(request.scope["path"]):
        status = 400 if status == 422 else status
        body = {"error": {"message": body["error"], "status": status}}
    return JSONResponse(body, status, getattr(error, "headers", None))


def create(services: Services) -> FastAPI:
    list(route_table())
    app = FastAPI(title="appliance", version="1", openapi_url=None, redirect_slashes=False)
    app.state.services = services
    app.add_middleware(Reception, services=services)
    app.add_middleware(Paced)
    for kind in (ApplianceError, HTTPException, RequestValidationError, UnicodeEncodeError, sqlite3.OperationalError):
        app.add_exception_handler(kind, _explain)
    for prefix, router in ROUTERS:
        app.include_router(router, prefix=prefix)
    app.openapi = cache(lambda: description.complete(app, route_table()))  # type: ignore[method-assign]
    return app
