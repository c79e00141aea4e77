"""The providers' keys, held for a moment so that a call need not ask hostd."""

from collections.abc import Callable
from functools import partial

from appliance.errors import Unavailable
from appliance.providers.refusal import Refused
from appliance.wire import hostd
from daemons.common.errands import Errands
from daemons.common.links import Reactor
from daemons.common.offloading import in_thread

FRESH_SECONDS = 10


def read_from_hostd(org_id: str, name: str, patient: bool) -> bytes | None:
    patience = hostd.RESTART_SECONDS if patient else 0
    return hostd.ask(hostd.ReadCredential(org_id, name), hostd.Secret, timeout=5, patience=patience).value


class Keys:
    def __init__(self, reactor: Reactor, read: Callable[[str, str, bool], bytes | None]) -> None:
        self._reactor = reactor
        self._read = read
        self._held: dict[tuple[str, str], tuple[bytes | None, float]] = {}
        self._reading: Errands[None] = Errands()
        self._changes = 0

    def forget(self, org_id: str, name: str) -> None:
        self._held.pop((org_id, name), None)
        self._changes += 1

    def _is_fresh(self, which: tuple[str, str]) -> bool:
        return which in self._held and 0 <= self._reactor.seconds() - self._held[which][1] < FRESH_SECONDS

    async def get(self, org_id: str, name: str) -> bytes | None:
        which = org_id, name
        while not self._is_fresh(which):
            await self._reading.run(which, partial(self._refresh, which))
        return self._held[which][0]

    async def _refresh(self, which: tuple[str, str]) -> None:
        changes, held = self._changes, self._held.get(which)
        try:
            key = await in_thread(self._reactor, self._read, *which, held is None)
        except Unavailable as error:
            if held is None:
                raise Refused(503, f"the provider's key cannot be read: {error}", "credential", 5) from error
            key = held[0]  # While hostd is down, no key can change.
        if changes == self._changes:
            self._held[which] = key, self._reactor.seconds()
