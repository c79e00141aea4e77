"""Every route of the Runtime API, as one application."""

from collections.abc import Sequence

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import BaseRoute

from appliance.agent.api import sessions, streams, threads
from appliance.agent.api.calls import on_http_error

ROUTES = [*threads.ROUTES, *streams.ROUTES, *sessions.ROUTES]


def application(further: Sequence[BaseRoute] = ()) -> Starlette:
    """It admits nobody by itself: what stands in front must set `scope["state"]["caller"]`."""
    app = Starlette(routes=[*ROUTES, *further], exception_handlers={HTTPException: on_http_error})
    app.router.redirect_slashes = False
    return app
