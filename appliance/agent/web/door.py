"""Who `appliance agent web` lets in.

A browser sends a host's cookies to every port of it, and other users can listen on loopback. So the page lives under
a random path, and its cookie is for that path alone: no other server is sent it, and the path alone opens nothing.
"""

import hmac
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from appliance.agent.api.calls import HEADERS, refusal, reply
from appliance.agent.web.page import STATIC, Setup, page

LINK_SECONDS = 600
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'none'; "
    "base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = HEADERS | {
    "content-security-policy": _POLICY,
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
}
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_FILES = {f"/static/{each.name}": each for each in STATIC.iterdir()}
_NEW_LINK = "press Enter where `appliance agent web` is running for a new link, or start it again"


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


@dataclass
class Door:
    setup: Callable[[str], Setup]
    """Given the API's base."""
    clock: Callable[[], float] = time.time
    on_entry: Callable[[], None] = lambda: None
    cookie: str = field(default_factory=lambda: secrets.token_urlsafe(32))
    _folder: str = field(default_factory=lambda: secrets.token_urlsafe(16))
    _name: str = field(default_factory=lambda: f"appliance-agent-{secrets.token_hex(4)}")
    _code: str = ""
    _expires: float = 0

    def new_link(self) -> str:
        """Its path, which ends the link before it. The code is in the fragment, so a preview cannot use it up."""
        self._code, self._expires = secrets.token_urlsafe(32), self.clock() + LINK_SECONDS
        return f"/#{self._code}"

    def admit(self, request: Request) -> Response | None:
        path, reading = request.scope["path"], request.method in ("GET", "HEAD")
        if not reading and "origin" not in request.headers:
            return refusal(403, "a request that changes something must name its origin")
        if reading and path == "/":
            return HTMLResponse(page("/static", Setup(base="", place=""), "launch.js"), headers=_HEADERS)
        if reading and (file := _FILES.get(path)):
            return Response(file.read_bytes(), headers=_HEADERS, media_type=_TYPES.get(file.suffix))
        if request.method == "POST" and path == "/launch":
            return self._trade(request.headers.get("x-launch-code", ""))
        folder, _, rest = path[1:].partition("/")
        known = _same(folder, self._folder) and _same(request.cookies.get(self._name, ""), self.cookie)
        if not known or request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            if reading and not rest:
                return HTMLResponse(page("/static", Setup(base="", place=""), "launch.js"), 401, _HEADERS)
            return refusal(401, f"this browser is not signed in; {_NEW_LINK}")
        if reading and not rest:
            return HTMLResponse(page("/static", self.setup(f"/{folder}")), headers=_HEADERS)
        request.scope["root_path"] = f"/{folder}"
        return None

    def _trade(self, code: str) -> Response:
        if self.clock() >= self._expires or not _same(code, self._code):
            return refusal(401, f"this link has been used, or is more than ten minutes old; {_NEW_LINK}")
        self._expires = 0
        self.on_entry()
        response = reply({"location": f"/{self._folder}/"})
        response.set_cookie(self._name, self.cookie, path=f"/{self._folder}/", httponly=True, samesite="strict")
        return response
