"""Reading from a registry for a workspace. Each hop is judged by itself, and gets only its own host's login."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from appliance.errors import Unavailable
from appliance.packages.headers import RANGES, leaving_out
from appliance.packages.locations import Location
from daemons.common.connections import REDIRECTS, Origin, Reply
from daemons.common.streams import Headers
from daemons.packages.guest import Guest

MOST_REDIRECTS = 5
AGENT = {"user-agent": "appliance"}


class Answer(NamedTuple):
    reply: Reply
    source: Location
    privileged: bool
    """It was got with the organisation's login, so it may be passed on only if it is a package's."""


def origin_of(location: Location) -> Origin:
    return Origin(location.host, location.port, location.secure)


def reaches(guest: Guest, location: Location) -> bool:
    host, port = location.host, location.port
    return bool(guest.proxy.hosts.registries(host)) and guest.decide(host, port).outcome != "deny"


async def login_for(guest: Guest, location: Location) -> str | None:
    if location.secure and guest.proxy.hosts.lists_port(location.host, location.port):
        return await guest.proxy.vault.authorization(guest.gateway.id, location.host)
    return None


@asynccontextmanager
async def read(
    guest: Guest, location: Location, headers: Headers, method: str = "GET", follow: bool = True, logged_in: bool = True
) -> AsyncIterator[Answer]:
    """A redirect to anything but a registry is the answer. Without `follow`, so is any that a client could follow."""
    for _ in range(MOST_REDIRECTS + 1):
        login = await login_for(guest, location) if logged_in else None
        # What a login gives is known by how it starts, which a range would leave out.
        sent = {**leaving_out(headers, *RANGES), "authorization": login} if login else headers
        origin = origin_of(location)
        async with guest.proxy.connections.send(
            guest.gateway.id, method, origin, location.target, {**sent, **AGENT}
        ) as reply:
            link = reply.headers.get("location") if reply.status in REDIRECTS else None
            onward = location.follow(link) if link else None
            # A client's own request would lose the query, which is often a signature.
            if not (
                onward and (follow or onward.query) and onward.secure >= location.secure and reaches(guest, onward)
            ):
                if login:
                    # uv would take the whole file for the range that it was offered.
                    reply.headers.pop("accept-ranges", None)
                yield Answer(reply, location, bool(login))
                return
            await reply.discard()
        location, headers = onward, leaving_out(headers, "authorization")
    raise Unavailable(f"{location.host} redirected more than {MOST_REDIRECTS} times")
