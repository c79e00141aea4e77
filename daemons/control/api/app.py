"""The application: its routes, its limits, and how its errors read."""

import sqlite3
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from appliance.errors import ApplianceError
from daemons.control import health
from daemons.control.api import approvals, credentials, github, models, people, policy, repos, workspaces
from daemons.control.api.common import App
from daemons.control.services import Services

LARGEST_BODY = 16 << 20


def _error(status: int, message: str) -> JSONResponse:
    return JSONResponse({"error": message.encode(errors="backslashreplace").decode()}, status)


async def _explain(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, ApplianceError):
        return _error(error.status, str(error))
    if isinstance(error, HTTPException):
        return _error(error.status_code, error.detail)
    if isinstance(error, RequestValidationError):
        # The input is left out: it may be a secret.
        return _error(422, "; ".join(f"{'.'.join(map(str, found['loc']))}: {found['msg']}" for found in error.errors()))
    if isinstance(error, UnicodeEncodeError):
        return _error(422, "the request holds text that is not valid Unicode")
    return _error(503, f"the state database failed: {error}")


class _BodyLimit:
    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self._app = app

    async def __call__(self, scope: MutableMapping[str, Any], receive: Callable[[], Awaitable[Any]], send: Any) -> None:
        received = 0

        async def counted() -> Any:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > LARGEST_BODY:
                raise HTTPException(413, f"the request is over the limit of {LARGEST_BODY >> 20} MB")
            return message

        await self._app(scope, counted, send)


def create(services: Services) -> FastAPI:
    app = FastAPI(title="appliance", version="1", openapi_url="/v1/openapi.json", docs_url=None, redoc_url=None)
    app.state.services = services
    app.add_middleware(_BodyLimit)
    for kind in (ApplianceError, HTTPException, RequestValidationError, UnicodeEncodeError, sqlite3.OperationalError):
        app.add_exception_handler(kind, _explain)
    for module in (workspaces, people, credentials, policy, approvals, repos, models):
        app.include_router(module.router, prefix="/v1/orgs")
    app.include_router(github.router, prefix="/v1")

    @app.get("/v1/status")
    def status(app: App) -> health.Health:
        return health.check(app)

    return app
