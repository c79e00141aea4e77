"""What all of the broker's work shares."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TypeVar

from appliance.git.runner import Job
from appliance.git.secrets import Scanner
from daemons.common.connections import Body, Reply
from daemons.common.links import Reactor
from daemons.common.streams import Headers
from daemons.git.blocking import in_thread
from daemons.git.storage import Storage
from daemons.git.tokens import Scope, Tokens
from daemons.git.upstream import Upstream

T = TypeVar("T")


@dataclass
class Broker:
    reactor: Reactor
    upstream: Upstream
    tokens: Tokens
    storage: Storage
    scanner: Scanner

    async def in_thread(self, work: Callable[[], T], job: Job | None = None) -> T:
        return await in_thread(self.reactor, work, job)

    @asynccontextmanager
    async def request(
        self,
        org_id: str,
        scope: Scope | None,
        scheme: Callable[[str], str],
        method: str,
        url: str,
        headers: Headers,
        body: Body = (),
        repeatable: bool = False,
        following: bool = False,
    ) -> AsyncIterator[Reply]:
        """With the scope's token, or with none. A token that has ended early is replaced, once."""
        for last in (False, True):
            token = await self.tokens.get(scope) if scope else None
            sent = {**headers, "authorization": scheme(token)} if token else headers
            async with (
                self.upstream.download(org_id, url, sent)
                if following
                else self.upstream.request(org_id, method, url, sent, body, repeatable)
            ) as reply:
                if last or reply.status != 401 or not (scope and self.tokens.forget(scope)):
                    reply.secrets = [token.encode(), scheme(token).split()[1].encode()] if token else []
                    yield reply
                    return
