"""The read-only GitHub tokens that the `open` and `metered` profiles put in a workspace."""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from twisted.internet.defer import Deferred

from appliance.audit.events import AnyEvent
from appliance.audit.events.git import TokenMounted
from appliance.errors import ApplianceError, Conflict
from appliance.git.names import GITHUB, api_root
from appliance.names import TOKEN_FILE
from appliance.policy.git import Rights
from appliance.wire import hostd
from daemons.git.broker import Broker
from daemons.git.tokens import API_READ, MOST_REPOSITORIES, Scope, renewal_time

log = logging.getLogger(__name__)

RETRY_SECONDS = 30


def _file_names(scopes: list[Scope], scope: Scope) -> list[str]:
    host, _, owner = scope.account.partition("/")
    own = f"{TOKEN_FILE}.{owner}" if host == GITHUB else f"{TOKEN_FILE}.{owner}.{host}"
    return [own, TOKEN_FILE] if scope == scopes[0] else [own]


class MountedTokens:
    """They are the workspace's own, so that they can be revoked with its rights."""

    def __init__(
        self,
        broker: Broker,
        org_id: str,
        workspace_id: str,
        identity: dict[str, Any],
        record: Callable[[AnyEvent], Awaitable[None]],
    ) -> None:
        self._broker = broker
        self._org_id = org_id
        self._workspace_id = workspace_id
        self._identity = identity
        self._record = record
        self._wanted: list[Scope] = []
        self._issued: dict[Scope, list[hostd.Token]] = {}
        self._renew_at: dict[Scope, float] = {}
        self._shown: dict[str, str] | None = {}
        self._working = False

    def follow(self, rights: Rights | None, again: bool = False) -> None:
        """To be called each second too. With `again`, the files may be gone or another broker's."""
        self._wanted = self._scopes(rights) if rights and rights.mounted_token else []
        if again and rights and rights.mounted_token:
            self._shown = None
        if not self._working and self._has_work():
            Deferred.fromCoroutine(self._work())

    def _scopes(self, rights: Rights) -> list[Scope]:
        return [
            Scope(self._org_id, account, binding, granted[:MOST_REPOSITORIES], tuple(API_READ.items()))
            for account, binding in sorted(rights.bindings.items())
            if binding.github_id is not None and (granted := rights.granted_in(account))
        ]

    def _files(self) -> dict[str, str]:
        held = [scope for scope in self._wanted if self._issued.get(scope)]
        return {name: self._issued[scope][-1].value for scope in held for name in _file_names(self._wanted, scope)}

    def _due(self) -> list[Scope]:
        return [scope for scope in self._wanted if time.time() >= self._renew_at.get(scope, 0)]

    def _has_work(self) -> bool:
        return bool(self._due() or self._issued.keys() - self._wanted or self._files() != self._shown)

    async def _work(self) -> None:
        self._working = True
        try:
            withdrawn = {scope: self._issued.pop(scope) for scope in self._issued.keys() - self._wanted}
            self._renew_at = {scope: when for scope, when in self._renew_at.items() if scope in self._wanted}
            for scope, tokens in withdrawn.items():
                Deferred.fromCoroutine(self._revoke(scope, tokens))
            if withdrawn:
                await self._show()
            for scope in self._due():
                await self._renew(scope)
            await self._show()
        finally:
            self._working = False

    async def _renew(self, scope: Scope) -> None:
        self._renew_at[scope] = time.time() + RETRY_SECONDS
        try:
            token = await self._broker.tokens.mint(scope)
            await self._record(TokenMounted(**self._identity, repositories=scope.names, expires=int(token.expires)))
        except ApplianceError as error:
            log.warning("no token for %s in %s: %s", scope.account, self._workspace_id, error)
            return
        self._issued[scope] = [*(each for each in self._issued.get(scope, []) if each.expires > time.time()), token]
        self._renew_at[scope] = renewal_time(token)

    async def _show(self) -> None:
        files = self._files()
        if files == self._shown:
            return
        try:
            await self._broker.in_thread(lambda: hostd.ask(hostd.MountTokens(self._workspace_id, files), hostd.Done))
            self._shown = files
        except ApplianceError as error:
            # A workspace that is not running has no files.
            self._shown = {} if isinstance(error, Conflict) else None

    async def _revoke(self, scope: Scope, tokens: list[hostd.Token]) -> None:
        for token in tokens:
            url, headers = f"{api_root(scope.host)}/installation/token", {"authorization": f"Bearer {token.value}"}
            with suppress(ApplianceError):
                async with self._broker.upstream.request(self._org_id, "DELETE", url, headers, repeatable=True):
                    pass
