"""What browsers say that a CSP has blocked. Firefox sends no cookie with a report, so its address says whose it is."""

import hmac
import re
from functools import lru_cache
from secrets import token_bytes

import msgspec

from appliance.door.origins import Site
from appliance.door.throttle import Limit, Throttle
from appliance.wire import door, hostd
from daemons.frontdoor.admissions import Admissions
from daemons.frontdoor.visitor import Visitor

_BY_WORKSPACE = Limit(50, 2)
_BY_HOST = Limit(1, 5)
_SIGNED = re.compile(rb"[^?]*\?(ses_[0-9a-f]+)\.[0-9a-f]+")


class _Violation(msgspec.Struct):
    blocked: str = msgspec.field(name="blocked-uri")


class _Report(msgspec.Struct):
    violation: _Violation = msgspec.field(name="csp-report")


class Reports:
    def __init__(self, admissions: Admissions) -> None:
        self.query = lru_cache(4096)(self._query)
        """What follows the path in a ticket's `report-uri`."""
        self._admissions = admissions
        self._key = token_bytes(32)
        self._throttle = Throttle()

    def _query(self, ticket: door.Ticket) -> str:
        return f"?{ticket.session_id}.{hmac.digest(self._key, repr(ticket).encode(), 'sha256')[:16].hex()}"

    def serve(self, visitor: Visitor, site: Site) -> None:
        target = visitor.request.target
        found = _SIGNED.fullmatch(target)
        ticket = door.Ticket(found[1].decode() if found else "", site.workspace_id, site.purpose, site.port)
        if found and hmac.compare_digest(target[found.start(1) - 1 :], self._query(ticket).encode()):
            visitor.gather_body(lambda body: visitor.meanwhile(self._pass_on(visitor, ticket, body)))
        else:
            visitor.refuse(403, "this report is from no page that was served here")

    async def _pass_on(self, visitor: Visitor, ticket: door.Ticket, body: bytes) -> None:
        try:
            scheme, _, place, *_ = msgspec.json.decode(body, type=_Report).violation.blocked[:300].split("/")
        except ValueError:
            scheme = place = ""
        charges = [(_BY_WORKSPACE, ticket.workspace_id), (_BY_HOST, (ticket.workspace_id, place))]
        if place and not self._throttle.charge(charges):
            await self._admissions.ask(door.Blocked(ticket, f"{scheme}//{place}"), hostd.Done)
        visitor.answer(200, b"")
