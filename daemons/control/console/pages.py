"""Rendering a page: its frame, its policy for the browser, and its long lists."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Generic, TypeVar
from urllib.parse import urlencode

from fastapi import Depends, Request
from fastapi.responses import HTMLResponse

from appliance.policy.roles import Need
from daemons.control.api.approvals import visible_requests
from daemons.control.api.common import Arrival
from daemons.control.console import assets
from daemons.control.services import Services

if TYPE_CHECKING:
    from jinja2 import Environment

T = TypeVar("T")

ROWS = 50
FRAGMENT_HEADER = "appliance-fragment"
"""With it, a page comes without its head, to be merged into the one that is shown."""
POLICY = {
    "default-src": "'none'",
    "script-src": "'self'",
    "style-src": "'self'",
    "img-src": "'self' data:",
    "connect-src": "'self'",
    "form-action": "'self'",
    "base-uri": "'none'",
    "frame-ancestors": "'none'",
}


def security_policy(changes: Mapping[str, str] | None = None) -> str:
    return "; ".join(f"{name} {sources}" for name, sources in {**POLICY, **(changes or {})}.items())


@cache
def templates() -> "Environment":
    """Loaded by the first page, which keeps it out of control's start."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from daemons.control.console import wording

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=wording.printed,
        undefined=StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(wording.FILTERS)
    return environment


@dataclass(frozen=True)
class Slice(Generic[T]):
    rows: Sequence[T]
    start: int
    total: int
    earlier: str | None
    later: str | None


class Visit:
    """One request for a page."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self.app: Services = request.app.state.services
        self.arrival: Arrival = request.scope["arrival"]

    def can(self, need: Need) -> bool:
        """A page that calls a route which needs more than the page does asks this first."""
        caller = self.arrival.caller
        return caller is not None and caller.standing.allows(need, changes=need is not Need.OVERSEE)

    def link(self, **changes: object) -> str:
        """This page, with some of its query changed."""
        query = {**self._request.query_params, **changes}
        return "?" + urlencode({key: value for key, value in query.items() if value not in (None, "")})

    def slice(self, rows: Sequence[T], parameter: str = "page") -> Slice[T]:
        """A page that is past the end, as after a removal, is the last one."""
        asked = self._request.query_params.get(parameter, "")
        last = max(1, -(-len(rows) // ROWS))
        number = min(max(int(asked), 1), last) if asked.isdecimal() and len(asked) < 10 else 1
        start = (number - 1) * ROWS
        earlier = self.link(**{parameter: number - 1}) if number > 1 else None
        later = self.link(**{parameter: number + 1}) if number < last else None
        return Slice(rows[start : start + ROWS], start, len(rows), earlier, later)

    def alone(
        self, template: str, status: int = 200, csp: Mapping[str, str] | None = None, /, **values: Any
    ) -> HTMLResponse:
        """A page with no navigation, which reads nothing from the state."""
        common = {
            "static": f"/static/{assets.version()}",
            "fragment": FRAGMENT_HEADER in self._request.headers,
            "origin": self.arrival.origin,
            "domain": self.app.context.config.domain,
            "path": self._request.scope["path"],
            "link": self.link,
            "me": self.arrival.caller,
            "can": {need.name.lower(): self.can(need) for need in Need},
        }
        html = templates().get_template(f"{template}.html").render(common | values)
        return HTMLResponse(html, status, {"content-security-policy": security_policy(csp)})

    def show(
        self, template: str, org: str | None = None, csp: Mapping[str, str] | None = None, /, **values: Any
    ) -> HTMLResponse:
        """A page in the console's frame. With no organisation named, the frame is of the caller's own."""
        caller, directory = self.arrival.caller, self.app.context.directory
        assert caller
        orgs = [each.name for each in directory.orgs() if caller.belongs_to(each.id)]
        org = directory.org(org).name if org else caller.org.name if caller.org else next(iter(orgs), None)
        waiting = len(visible_requests(self.app, caller, org)) if org else 0
        frame = {"org": org, "orgs": orgs, "here": f"/orgs/{org}", "api": f"/v1/orgs/{org}", "waiting": waiting}
        return self.alone(template, 200, csp, **frame | values)


async def _visit(request: Request) -> Visit:
    return Visit(request)


Page = Annotated[Visit, Depends(_visit)]
