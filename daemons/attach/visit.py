"""Whose connection this is: what it may do, what it counts against, and its place on the record."""

import threading
import time
from collections import Counter
from secrets import token_hex
from typing import Any

from appliance.audit.events.attach import AttachFlood, AttachRefused
from appliance.audit.floods import Folder
from appliance.errors import Throttled
from appliance.wire.door import Admission
from daemons.common.notes import Notes

CONNECTIONS, CHANNELS, UNREAD = "SSH connections", "SSH channels", "bytes of input that nothing has read"
LIMITS = {CONNECTIONS: 500, CHANNELS: 2000, UNREAD: 256 << 20}
"""For each person, over all their connections."""


class Shares:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._used: Counter[tuple[str, str]] = Counter()

    def take(self, actor: str, what: str, amount: int = 1) -> None:
        with self._lock:
            if self._used[actor, what] + amount > LIMITS[what]:
                raise Throttled(f"{actor} is at the limit of {LIMITS[what]} {what}; close some connections first")
            self._used[actor, what] += amount

    def give_back(self, actor: str, what: str, amount: int = 1) -> None:
        with self._lock:
            self._used[actor, what] -= amount


def milliseconds_since(moment: float) -> int:
    return round(1000 * (time.monotonic() - moment))


class Visit:
    def __init__(self, admission: Admission, address: str, notes: Notes, shares: Shares) -> None:
        self.admission, self.address, self.notes, self.shares = admission, address, notes, shares
        self.actor, self.workspace_id = admission.actor, admission.ticket.workspace_id
        self.began = time.monotonic()
        place: dict[str, Any] = {
            "chain": admission.org.id,
            "org": admission.org.name,
            "actor": self.actor,
            "workspace": admission.workspace,
            "workspace_id": self.workspace_id,
        }
        self.about = place | {"connection": token_hex(8)}
        self.refusals = Folder(notes.add, AttachFlood(**place), self.began)

    def refuse(self, kind: str, reason: str) -> None:
        if not self.refusals.absorbs((kind, reason), "deny", time.monotonic()):
            self.refusals.write((kind, reason), AttachRefused(**self.about, outcome="deny", reason=reason, kind=kind))
