"""HTTPS requests to git hosts."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from urllib.parse import urljoin, urlsplit

from appliance.errors import Invalid, Unavailable
from appliance.git.names import dialled, parse_git_host
from daemons.common.connections import REDIRECTS, Body, Connections, Origin, Reply
from daemons.common.links import Reactor
from daemons.common.outbound import Outbound
from daemons.common.streams import Headers, only

KEPT_PER_HOST = 8
MOST_REDIRECTS = 3


class Upstream(Connections):
    def __init__(self, clock: Reactor, outbound: Outbound) -> None:
        super().__init__(clock, outbound, KEPT_PER_HOST)

    def request(
        self, org_id: str, method: str, url: str, headers: Headers, body: Body = (), repeatable: bool = False
    ) -> AbstractAsyncContextManager[Reply]:
        host, target = _split(url)
        headers = {"user-agent": "git/appliance", **headers}
        return self.send(org_id, method, Origin(*dialled(host)), target, headers, body, repeatable)

    @asynccontextmanager
    async def download(self, org_id: str, url: str, headers: Headers) -> AsyncIterator[Reply]:
        """A GET that follows upstream's redirects. Another host is told nothing but what is wanted."""
        for _ in range(MOST_REDIRECTS + 1):
            async with self.request(org_id, "GET", url, headers) as reply:
                if reply.status not in REDIRECTS or "location" not in reply.headers:
                    yield reply
                    return
            url = urljoin(url, reply.headers["location"])
            headers = headers if _split(url)[0] == reply.host else only(headers, "accept", "range")
        raise Unavailable(f"{reply.host} redirected more than {MOST_REDIRECTS} times")


def _split(url: str) -> tuple[str, str]:
    """An address from upstream may be a secret, so no message quotes it."""
    with suppress(ValueError, Invalid):
        parts = urlsplit(url)
        if parts.scheme == "https" and url.isascii():
            return parse_git_host(parts.netloc), (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    raise Unavailable("upstream gave an address that is not an https:// one")
