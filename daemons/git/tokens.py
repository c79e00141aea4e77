"""The credentials that the broker spends. hostd mints GitHub's; each is kept, and renewed well before it expires."""

import time
from base64 import b64encode
from collections import defaultdict
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

from twisted.internet.defer import DeferredLock

from appliance.errors import Unavailable
from appliance.git.names import api_root, dialled, shortened
from appliance.names import GIT_CREDENTIAL_PREFIX
from appliance.policy.git import Binding
from appliance.wire import hostd
from appliance.wire.codec import Message
from daemons.common.links import Reactor
from daemons.common.outbound import Outbound, read_secret
from daemons.git.blocking import in_thread

RENEW_AFTER = 0.75
"""Of a token's life."""
SHORT_SECONDS = 120
"""How long a token is kept that has less than was asked for."""
MOST_REPOSITORIES = 500
"""GitHub's limit for one token."""

READ = {"contents": "read"}
WRITE = {"contents": "write"}
WRITE_WORKFLOWS = {"contents": "write", "workflows": "write"}
API_READ = dict.fromkeys(("contents", "metadata", "pull_requests", "issues", "checks", "statuses", "actions"), "read")
API_WRITE = API_READ | {"pull_requests": "write", "issues": "write"}

R = TypeVar("R", bound=Message)


class Scope(NamedTuple):
    org_id: str
    account: str
    binding: Binding
    repositories: tuple[str, ...]
    permissions: tuple[tuple[str, str], ...]

    @property
    def host(self) -> str:
        return self.account.partition("/")[0]

    @property
    def names(self) -> list[str]:
        return [f"{self.account}/{name}" for name in self.repositories]


def renewal_time(token: hostd.Token) -> float:
    return time.time() + (token.expires - time.time()) * RENEW_AFTER


def basic(token: str) -> str:
    """A token-based host's credential may bring its own user name."""
    return "Basic " + b64encode((token if ":" in token else f"x-access-token:{token}").encode()).decode()


class Tokens:
    def __init__(self, reactor: Reactor, outbound: Outbound) -> None:
        self._reactor = reactor
        self._outbound = outbound
        self._kept: dict[Scope, tuple[float, hostd.Token]] = {}
        self._minting: defaultdict[Scope, DeferredLock] = defaultdict(DeferredLock)

    async def through_hostd(self, org_id: str, host: str, verb: Message, expected: type[R]) -> R:
        connection = await self._outbound.connect(org_id, *dialled(urlsplit(api_root(host)).netloc))

        def ask() -> R:
            with connection:
                return hostd.ask(verb, expected, descriptors=[connection.fileno()])

        return await in_thread(self._reactor, ask)

    async def mint(self, scope: Scope) -> hostd.Token:
        assert scope.binding.github_id is not None
        owner = scope.account.partition("/")[2]
        verb = hostd.MintToken(scope.host, owner, scope.binding.github_id, scope.repositories, dict(scope.permissions))
        return await self.through_hostd(scope.org_id, scope.host, verb, hostd.Token)

    async def get(self, scope: Scope) -> str:
        if scope.binding.github_id is None:
            secret = await read_secret(scope.org_id, GIT_CREDENTIAL_PREFIX + scope.binding.id)
            if secret is None:
                mend = f"the operator stores one with `appliance repo bind {shortened(scope.account)} --token-stdin`"
                raise Unavailable(f"there is no token for {scope.account}; {mend}")
            return secret.decode()
        async with self._minting[scope]:
            renew_at, token = self._kept.get(scope, (0, None))
            if token is None or time.time() >= renew_at:
                try:
                    token = await self.mint(scope)
                    self._kept[scope] = (
                        min(renewal_time(token), time.time() + SHORT_SECONDS) if token.short else renewal_time(token),
                        token,
                    )
                except Unavailable:
                    # The point of renewing early: an outage of the API leaves git working for a while.
                    if token is None or time.time() >= token.expires:
                        raise
            return token.value

    def forget(self, scope: Scope, only_if_short: bool = False) -> bool:
        """Return whether a new one can be had."""
        known = scope in self._kept
        if known and self._kept[scope][1].short >= only_if_short:
            del self._kept[scope]
        return known

    def tidy(self) -> None:
        self._kept = {scope: kept for scope, kept in self._kept.items() if kept[1].expires > time.time()}
        for scope in [scope for scope, lock in self._minting.items() if not lock.locked]:
            del self._minting[scope]
