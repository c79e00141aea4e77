"""What every route shares: its runtime, its input, and the form of its answer."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from appliance.agent.changes import parsed
from appliance.agent.runtime import Runtime
from appliance.errors import ApplianceError, Invalid

LARGEST_BODY = 16 << 20
HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}

T = TypeVar("T")


@dataclass(frozen=True)
class Caller:
    """Whatever admits a request puts one in `request.state.caller`."""

    runtime: Runtime
    actor: str = ""
    still: Callable[[], bool] = lambda: True
    """A stream ends once this is false."""


@dataclass(frozen=True)
class Call:
    request: Request
    caller: Caller
    body: dict[str, Any]

    @property
    def runtime(self) -> Runtime:
        return self.caller.runtime

    def __getitem__(self, name: str) -> str:
        return str(self.request.path_params[name])

    def query(self, kind: type[T]) -> T:
        return parsed(dict(self.request.query_params), kind, strict=False)


def reply(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, HEADERS, "application/json")


def refusal(status: int, message: str) -> Response:
    status = 400 if status == Invalid.status else status
    return reply({"error": {"message": message, "status": status}}, status)


async def on_http_error(_: Request, error: Exception) -> Response:
    """Starlette's handler for a path or method that no route has."""
    assert isinstance(error, HTTPException)
    return refusal(error.status_code, error.detail.lower())


def route(method: str, path: str, handler: Callable[[Call], object], status: int = 200) -> Route:
    async def endpoint(request: Request) -> Response:
        caller: Caller = request.state.caller
        try:
            result = handler(Call(request, caller, await _body(request)))
            result = await result if isinstance(result, Awaitable) else result
        except ApplianceError as error:
            return refusal(error.status, caller.runtime.store.secrets.masked(str(error)))
        if isinstance(result, Response):
            return result
        return Response(status_code=204) if result is None else reply(result, status)

    return Route(path, endpoint, methods=[method], name=handler.__name__)


async def _body(request: Request) -> dict[str, Any]:
    content = bytearray()
    try:
        async for chunk in request.stream():
            content += chunk
            if len(content) > LARGEST_BODY:
                raise Invalid("the body is over the limit of 16 MB")
        return msgspec.json.decode(content.removeprefix(b"\xef\xbb\xbf").strip() or b"{}", type=dict[str, Any])
    except (ValueError, RecursionError, ClientDisconnect) as error:
        raise Invalid(f"the body is not a JSON object: {error}") from None
