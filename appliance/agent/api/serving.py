"""Serving the Runtime API on a user's computer: who is let in, and the listener."""

import asyncio
import hmac
import socket
from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

import uvicorn
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from appliance.agent.api.calls import Caller, refusal, reply
from appliance.agent.providers.endpoints import reach_of
from appliance.agent.runtime import Runtime
from appliance.agent.stopping import until_stopped
from appliance.errors import Unavailable

HEALTH = {"status": "ok", "service": "appliance-runtime-api", "mode": "local"}

Admit = Callable[[Request], Response | None]
"""Answers a request itself, or lets it through."""


def by_token(token: str) -> Admit:
    def admit(request: Request) -> Response | None:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        given = [bearer.strip() * (scheme.lower() == "bearer"), request.headers.get("x-appliance-runtime-token", "")]
        if any(hmac.compare_digest(each.encode("latin-1"), token.encode()) for each in given):
            return None
        response = refusal(401, "send the runtime's token as `Authorization: Bearer TOKEN`")
        response.headers["www-authenticate"] = "Bearer"
        return response

    return admit


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        raise Unavailable(f"cannot listen on {host} port {port}: {error}; choose another with --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def on_loopback(listener: socket.socket) -> bool:
    return ip_address(listener.getsockname()[0]).is_loopback


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


@dataclass
class _Door:
    app: ASGIApp
    caller: Caller
    admit: Admit
    loopback: bool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["state"] = {"caller": self.caller}
        await (self._answer(Request(scope)) or self.app)(scope, receive, send)

    def _answer(self, request: Request) -> Response | None:
        host = request.headers.get("host", "").lower()
        # A web page can have its own name lead to loopback, or post across origins.
        if self.loopback and not _names_loopback(host):
            return refusal(403, "the Host header must name this computer's loopback")
        if request.headers.get("origin", f"http://{host}").lower() != f"http://{host}":
            return refusal(403, "requests from another origin are refused")
        return reply(HEALTH) if request.scope["path"] == "/health" else self.admit(request)


def _names_loopback(host: str) -> bool:
    try:
        return urlsplit(f"//{host}").netloc == host and "@" not in host and reach_of(f"//{host}") == "loopback"
    except ValueError:
        return False


async def serve(app: ASGIApp, runtime: Runtime, listener: socket.socket, admit: Admit) -> None:
    """Until the process is told to stop."""

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            # Streams carry each turn's end, and then close.
            await runtime.close()
            await asyncio.sleep(0.05)
            stopped.set()
            await super().shutdown(sockets)

    stopped = asyncio.Event()
    door = _Door(app, Caller(runtime, still=lambda: not stopped.is_set()), admit, on_loopback(listener))
    options = uvicorn.Config(
        door,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_level="error",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    await until_stopped(Server(options).serve([listener]))
