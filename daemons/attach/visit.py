"""Whose connection this is: what it may do, what it counts against, and its place on the record."""

import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import Executor, ThreadPoolExecutor
from datetime import UTC, datetime
from secrets import token_hex
from typing import Any
from weakref import WeakValueDictionary

from msgspec.structs import replace

from appliance.audit.events.attach import AttachFlood, AttachRefused, FileMoved
from appliance.audit.floods import Folder
from appliance.errors import Throttled
from appliance.rates import Allowance
from appliance.wire.door import Admission
from daemons.common.notes import Notes

CONNECTIONS, CHANNELS, UNREAD = "SSH connections", "SSH channels", "bytes of input that nothing has read"
LIMITS = {CONNECTIONS: 500, CHANNELS: 2000, UNREAD: 256 << 20}
"""For each person, over all their connections."""
OPENING_AT_ONCE = 32
"""Each takes a thread here and in hostd, and a command takes a process on the host too."""
FILES_AT_ONCE, FILES_PER_SECOND = 40_000, 200
"""Ten bytes of scp's stream are enough to name a file, which takes far more room on the record."""
_USUAL_PATH = 256


class Shares:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._used: Counter[tuple[str, str]] = Counter()
        self._workers: WeakValueDictionary[str, Executor] = WeakValueDictionary()
        self._files = defaultdict[str, Allowance](lambda: Allowance(FILES_AT_ONCE, FILES_PER_SECOND, time.monotonic()))

    def workers(self, actor: str) -> Executor:
        with self._lock:
            return self._workers.setdefault(actor, ThreadPoolExecutor(OPENING_AT_ONCE))

    def may_name_file(self, actor: str, path: str) -> bool:
        with self._lock:
            return all(self._files[actor].take(time.monotonic()) for _ in range(1 + len(path) // _USUAL_PATH))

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
        self._flood = AttachFlood(**place)
        self._refusals = Folder(notes.add, self._flood, self.began)
        self._unnamed_files = 0

    def moved(self, channel: int, path: str, bytes_in: int, bytes_out: int) -> None:
        if self.shares.may_name_file(self.actor, path):
            self.notes.add(FileMoved(**self.about, channel=channel, path=path, bytes_in=bytes_in, bytes_out=bytes_out))
        else:
            self._unnamed_files += 1

    def flush(self) -> None:
        """Record what has only been counted."""
        self._refusals.flush()
        if count := self._unnamed_files:
            self._unnamed_files = 0
            reason = f"over the limit of {FILES_PER_SECOND} files a second, so only counted"
            self.notes.add(replace(self._flood, time=datetime.now(UTC), outcome="allow", reason=reason, count=count))

    def refuse(self, kind: str, reason: str) -> None:
        if not self._refusals.absorbs((kind, reason), "deny", time.monotonic()):
            self._refusals.write((kind, reason), AttachRefused(**self.about, outcome="deny", reason=reason, kind=kind))
