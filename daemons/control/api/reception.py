"""What happens to every request before its route: finding its caller, checking its origin, and limiting its size."""

import re
from collections import Counter

from anyio import CapacityLimiter, to_thread
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from appliance import paths
from appliance.door.cookies import only_cookie
from appliance.door.origins import SESSION_COOKIE
from appliance.errors import Forbidden, Throttled, Unauthenticated
from appliance.wire.door import CLIENT_HEADER, ORIGIN_HEADER, UPGRADE_HEADER
from daemons.control.api.common import SAFE_METHODS, Arrival
from daemons.control.api.sizes import LARGEST_BODY, LARGEST_STRANGERS_BODY, MOST_VALUES, require_few_values
from daemons.control.identity.accounts import ROOT
from daemons.control.services import Services

MOST_CHANGES_AT_ONCE = 32
"""For one account, so that nobody fills the threads that a revocation needs."""
_REVOKING = re.compile(r"/v1/(sign-out|sessions/.*|orgs/[^/]+/sessions)")
STREAMED = "streamed"
"""A route that reads its body piece by piece sets this key of the scope, which lifts the limit."""

_DEFAULT_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "origin-agent-cluster": "?1",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class Reception:
    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app = app
        self._context = services.context
        self._threads = CapacityLimiter(4)
        self._changing = Counter[str]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _DEFAULT_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            arrival = scope["arrival"] = await self._arrival(scope)
            account = arrival.caller.account if arrival.caller else None
            changes = (arrival.upgrade or scope["method"] not in SAFE_METHODS) and not _REVOKING.fullmatch(
                scope["path"]
            )
            charged = [account.id] if account and changes else []
            if charged and self._changing[charged[0]] >= MOST_CHANGES_AT_ONCE:
                raise Throttled(f"you have {MOST_CHANGES_AT_ONCE} requests under way; try again when some have ended")
        except (Forbidden, Throttled) as error:
            await JSONResponse({"error": str(error)}, error.status)(scope, receive, guarded)
            return
        self._changing.update(charged)
        try:
            await self._app(scope, _limited(scope, receive, arrival), guarded)
        finally:
            self._changing -= Counter(charged)

    async def _arrival(self, scope: Scope) -> Arrival:
        # Only root can open the one socket, and only the front door is accepted on the other.
        if scope["server"][0] == str(paths.OPERATOR_SOCKET):
            return Arrival(ROOT, "host", self._context.config.origin)
        headers = Headers(scope=scope)
        arrival = Arrival(None, headers[CLIENT_HEADER], headers[ORIGIN_HEADER], UPGRADE_HEADER in headers)
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        bearer = bearer.strip() if scheme.lower() == "bearer" else ""
        cookie = "" if bearer else only_cookie("; ".join(headers.getlist("cookie")), SESSION_COOKIE)
        _check_origin(scope, headers, arrival, by_cookie=bool(cookie))
        if not (bearer or cookie):
            return arrival
        try:
            caller = await to_thread.run_sync(self._context.accounts.by_secret, bearer or cookie, limiter=self._threads)
        except Unauthenticated as error:
            return arrival._replace(stranger=str(error))
        return arrival._replace(caller=caller)


def _limited(scope: Scope, receive: Receive, arrival: Arrival) -> Receive:
    body = bytearray()

    async def counted() -> Message:
        message = await receive()
        if not scope.get(STREAMED):
            body.extend(message.get("body", b""))
            if arrival.caller is None and len(body) > LARGEST_STRANGERS_BODY:
                raise HTTPException(Unauthenticated.status, arrival.stranger)
            if len(body) > LARGEST_BODY:
                raise HTTPException(413, f"the request is over the limit of {LARGEST_BODY >> 20} MB")
            if len(body) > MOST_VALUES and not message.get("more_body") and arrival.caller is not ROOT:
                require_few_values(bytes(body))
        return message

    return counted


def _check_origin(scope: Scope, headers: Headers, arrival: Arrival, by_cookie: bool) -> None:
    """Previews are same-site, so a browser sends the console's cookie with whatever their pages ask for."""
    origin = headers.get("origin")
    if (arrival.upgrade or scope["method"] not in SAFE_METHODS) and (by_cookie or origin) and origin != arrival.origin:
        raise Forbidden(f"this request did not come from a page of {arrival.origin}")
    elsewhere = headers.get("sec-fetch-site") in ("same-site", "cross-site")
    # A page elsewhere may link to a page here, and that is all.
    if elsewhere and (headers.get("sec-fetch-dest") != "document" or scope["path"].startswith("/v1/")):
        raise Forbidden(f"this request did not come from a page of {arrival.origin}")
