"""The front door's copy of who is admitted where. Each change of policy has control decide all of it again."""

import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from twisted.internet.defer import DeferredSemaphore

from appliance.errors import Throttled, Unauthenticated, Unavailable
from appliance.wire import door
from appliance.wire.codec import Message
from appliance.wire.policy import TRUST_SECONDS

log = logging.getLogger(__name__)

UNUSED_SECONDS = 600
MOST_FOR_ONE = 256
"""Each is decided again before a change of policy is confirmed."""
_ENDED = "your session has ended; sign in again"
_UNCONFIRMED = "the front door has no current policy; an operator can see why with `sudo appliance status`"


class Holder(Protocol):
    def cut(self, reason: str) -> None: ...


class Held:
    """One admission, and all that is open under it."""

    def __init__(self, admission: door.Admission) -> None:
        self.admission = admission
        self.holders: set[Holder] = set()
        self.on_revised: dict[Holder, Callable[[], object]] = {}
        """For a holder that must hear when the admission still stands, on other terms."""
        self.secrets: set[tuple[bytes, str]] = set()
        self.used = time.monotonic()

    def release(self, holder: Holder) -> None:
        self.holders.discard(holder)
        self.on_revised.pop(holder, None)
        self.used = time.monotonic()


def _person(admission: door.Admission) -> tuple[str, str]:
    return admission.org.id, admission.actor


class Admissions:
    def __init__(self, ask_control: Callable[[Message, Any], Awaitable[Any]]) -> None:
        self.revision = 0
        self._ask = ask_control
        self._trusted_until = float("-inf")
        self._held: dict[door.Ticket, Held] = {}
        self._by_secret: dict[tuple[bytes, str], Held] = {}
        self._by_person = Counter[tuple[str, str]]()
        # Strangers' cookies must not crowd out a recheck.
        self._asking = DeferredSemaphore(4)

    def confirm(self) -> None:
        self._trusted_until = time.monotonic() + TRUST_SECONDS

    def known(self, secret: bytes, label: str) -> Held | None:
        held = self._by_secret.get((secret, label))
        return held if held and held.admission.expires > time.time() else None

    async def ask(self, verb: Message, replies: Any) -> Any:
        async with self._asking:
            return await self._ask(verb, replies)

    async def admit(self, secret: bytes, label: str) -> Held:
        held = await self.hold(await self.ask(door.Admit(secret.decode("latin-1"), label), door.Admission))
        held.secrets.add((secret, label))
        self._by_secret[secret, label] = held
        return held

    async def hold(self, admission: door.Admission) -> Held:
        """One that was decided just before a revocation may arrive just after it."""
        while admission.revision < self.revision:
            (verdict,) = (await self._ask(door.Recheck([admission.ticket]), door.Rechecked)).verdicts
            if isinstance(verdict, str):
                raise Unauthenticated(verdict)
            admission = verdict
        if time.monotonic() > self._trusted_until:
            raise Unavailable(_UNCONFIRMED)
        if admission.ticket not in self._held:
            person = _person(admission)
            if self._by_person[person] >= MOST_FOR_ONE:
                self._drop_unused(lambda held: _person(held.admission) == person)
            if self._by_person[person] >= MOST_FOR_ONE:
                raise Throttled(f"you have {MOST_FOR_ONE} previews, editors and workspaces open; close some first")
            self._held[admission.ticket] = Held(admission)
            self._by_person[person] += 1
        return self._held[admission.ticket]

    async def revise(self, revision: int) -> None:
        """Return once nothing is open that this revision does not allow."""
        self.revision = revision
        self._drop_unused(lambda held: held.admission.revision < revision)
        if stale := [held for held in self._held.values() if held.admission.revision < revision]:
            rechecked = await self._ask(door.Recheck([held.admission.ticket for held in stale]), door.Rechecked)
            for held, verdict in zip(stale, rechecked.verdicts, strict=True):
                if isinstance(verdict, str):
                    self._drop(held, verdict)
                elif verdict.revision > held.admission.revision:
                    held.admission = verdict
                    for hear in list(held.on_revised.values()):
                        hear()

    def _drop_unused(self, chosen: Callable[[Held], bool]) -> None:
        """They are asked for again if they are needed."""
        for held in [held for held in self._held.values() if not held.holders and chosen(held)]:
            self._drop(held, "")

    def drop_all(self, reason: str) -> None:
        for held in list(self._held.values()):
            self._drop(held, reason)

    def _drop(self, held: Held, reason: str) -> None:
        if self._held.get(held.admission.ticket) is held:
            del self._held[held.admission.ticket]
            self._by_person[_person(held.admission)] -= 1
            for key in held.secrets:
                self._by_secret.pop(key, None)
        for holder in list(held.holders):
            try:
                holder.cut(reason)
            except Exception:
                log.exception("cannot cut a connection")

    def tick(self) -> None:
        now, moment = time.time(), time.monotonic()
        if moment > self._trusted_until:
            self.drop_all(_UNCONFIRMED)
        for held in list(self._held.values()):
            if held.admission.expires <= now or (not held.holders and moment - held.used > UNUSED_SECONDS):
                self._drop(held, _ENDED)
