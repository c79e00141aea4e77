"""Editors' and previews' origins. Nothing reaches a workspace before its caller has been admitted."""

import socket
import time
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from secrets import token_urlsafe
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import parse_qs, urlencode

from appliance.door import heads
from appliance.door.cookies import only_cookie, set_cookie
from appliance.door.origins import EDITOR, ENTER_PATH, NONCE_COOKIE, OWN_PATHS, PASS_COOKIE, REPORT_PATH, Site
from appliance.door.throttle import Limit, Throttle, neighbourhood
from appliance.errors import Conflict, Forbidden, Throttled, Unauthenticated
from appliance.paths import EDITOR_SOCKET
from appliance.wire import door, hostd
from daemons.frontdoor import asking, replies
from daemons.frontdoor.admissions import Held
from daemons.frontdoor.exchange import Exchange
from daemons.frontdoor.reports import Reports
from daemons.frontdoor.streams import Stream
from daemons.frontdoor.visitor import Visitor

if TYPE_CHECKING:
    from daemons.frontdoor.door import Door

NONCE_SECONDS = 3600
_UNKNOWN_SECRETS = Limit(200, 0.05)
_OWN_PATHS, _ENTER, _REPORT = OWN_PATHS.encode(), f"{ENTER_PATH}?".encode(), REPORT_PATH.encode()


class _Origin(NamedTuple):
    site: Site
    label: str
    place: heads.Place
    console: bytes


def _cookie(visitor: Visitor, name: str) -> str:
    return only_cookie(visitor.request.named.get(b"cookie", b"").decode("latin-1"), name)


class Sites:
    def __init__(self, door: "Door") -> None:
        self._door = door
        self._admissions = door.admissions
        self._throttle = Throttle()
        self._reports = Reports(door.admissions)

    def server(self, site: Site, authority: bytes, console: bytes) -> Callable[[Visitor], None]:
        return partial(self._serve, _Origin(site, site.label, heads.Place(authority, site.port), console))

    def _serve(self, origin: _Origin, visitor: Visitor) -> None:
        request = visitor.request
        token = heads.our_token(request.named)
        if request.target.startswith(_REPORT):
            self._reports.serve(visitor, origin.site)
        elif not token and heads.comes_from_elsewhere(request.method, request.named, origin.place.origin):
            visitor.refuse(403, f"this request did not come from a page of {origin.place.origin.decode()}")
        elif request.target.startswith(_ENTER):
            visitor.meanwhile(self._redeem(origin, visitor))
        elif not (secret := token or _cookie(visitor, PASS_COOKIE).encode("latin-1")):
            self._ask_to_sign_in(origin, visitor)
        elif held := self._admissions.known(secret, origin.label):
            self._admitted(origin, visitor, held)
        else:
            visitor.meanwhile(self._admit(origin, visitor, secret, by_token=bool(token)))

    def _ask_to_sign_in(self, origin: _Origin, visitor: Visitor) -> None:
        request = visitor.request
        if not heads.is_navigation(request.method, request.named):
            visitor.refuse(401, "you are not signed in here; open this address in a browser tab first")
            return
        nonce = _cookie(visitor, NONCE_COOKIE)
        nonce = nonce if nonce.replace("-", "_").isidentifier() and nonce.isascii() else f"n{token_urlsafe(32)}"
        query = {"to": origin.label, "state": sha256(nonce.encode()).hexdigest(), "path": request.target[:4000]}
        location = b"https://%s/enter?%s" % (origin.console, urlencode(query).encode())
        visitor.answer(303, replies.redirection(location, set_cookie(NONCE_COOKIE, nonce, NONCE_SECONDS)))

    def _count_stranger(self, visitor: Visitor) -> list[tuple[Limit, str]]:
        charges = [(_UNKNOWN_SECRETS, neighbourhood(self._door.client_of(visitor)))]
        if self._throttle.charge(charges):
            raise Throttled("too many requests from this address are not signed in; try again in a moment")
        return charges

    async def _redeem(self, origin: _Origin, visitor: Visitor) -> None:
        self._count_stranger(visitor)
        code = parse_qs(visitor.request.target[len(_ENTER) :].decode("latin-1")).get("code", [""])[0]
        given = await self._admissions.ask(door.Redeem(code, _cookie(visitor, NONCE_COOKIE), origin.label), door.Pass)
        cookie = set_cookie(PASS_COOKIE, given.secret, given.expires - time.time())
        visitor.answer(303, replies.redirection(origin.place.origin + given.path.encode(), cookie))

    async def _admit(self, origin: _Origin, visitor: Visitor, secret: bytes, by_token: bool) -> None:
        charges = self._count_stranger(visitor)
        try:
            held = await self._admissions.admit(secret, origin.label)
        except (Unauthenticated, Forbidden):
            if by_token:
                raise
            self._ask_to_sign_in(origin, visitor)
        else:
            self._throttle.refund(charges)
            self._admitted(origin, visitor, held)

    def _admitted(self, origin: _Origin, visitor: Visitor, held: Held) -> None:
        request = visitor.request
        visitor.hold(held)
        if not visitor.stream.open:
            return
        if request.target.startswith(_OWN_PATHS):
            visitor.refuse(404, f"paths below {OWN_PATHS} are the appliance's own")
        elif origin.site.port == EDITOR and request.target.partition(b"?")[0] == b"/" and not request.websocket:
            visitor.meanwhile(self._open_editor(origin, visitor, held))
        elif upstream := visitor.kept(origin.site):
            self._forward(origin, visitor, held, upstream, partial(self._admitted, origin, visitor, held))
        else:
            visitor.meanwhile(self._dial(origin, visitor, held))

    async def _open_editor(self, origin: _Origin, visitor: Visitor, held: Held) -> None:
        await self._start_editor(origin, held)
        await self._dial(origin, visitor, held)

    async def _start_editor(self, origin: _Origin, held: Held) -> None:
        verb = door.StartEditor(held.admission.ticket, f"https://{origin.console.decode()}")
        await asking.ask(self._door.reactor, door.CONTROL, verb, hostd.Done)

    def _restart_editor_without_transfer(self, origin: _Origin, visitor: Visitor, held: Held) -> None:
        if not held.admission.file_transfer:
            del held.on_revised[visitor]
            visitor.meanwhile(self._start_editor(origin, held))

    async def _dial(self, origin: _Origin, visitor: Visitor, held: Held) -> None:
        workspace_id, port = origin.site
        verb = hostd.Dial(workspace_id, port, EDITOR_SOCKET if port == EDITOR else "")
        try:
            call = await asking.begin(self._door.reactor, hostd.HOSTD, verb, hostd.Done)
        except Conflict as error:
            visitor.refuse(502, str(error), retry=visitor.request.method == b"GET")
            return
        upstream = Stream(self._door.poller, socket.socket(fileno=call.descriptors.pop()))
        call.hang_up()
        if visitor.keep(origin.site, upstream):
            self._forward(origin, visitor, held, upstream, None)

    def _forward(
        self, origin: _Origin, visitor: Visitor, held: Held, upstream: Stream, again: Callable[[], object] | None
    ) -> None:
        request, place = visitor.request, origin.place
        headers = heads.to_workspace(request.headers, request.named, place, request.websocket)
        query = self._reports.query(held.admission.ticket)
        if request.websocket and place.port == EDITOR and held.admission.file_transfer:
            held.on_revised[visitor] = partial(self._restart_editor_without_transfer, origin, visitor, held)
        Exchange(
            visitor,
            upstream,
            headers,
            lambda said: heads.from_workspace(said, place, held.admission.csp + query),
            again,
        )
