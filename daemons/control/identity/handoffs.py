"""Short-lived, single-use notes, by which one browser tab or program hands a sign-in to another."""

import threading
import time
from typing import Generic, TypeVar

from appliance.errors import Throttled

T = TypeVar("T")
MOST_PER_OWNER = 100


class Handoffs(Generic[T]):
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._lock = threading.Lock()
        self._notes: dict[str, tuple[float, str, T]] = {}

    def leave(self, owner: str, key: str, note: T) -> None:
        with self._lock:
            now = time.monotonic()
            self._notes = {each: found for each, found in self._notes.items() if found[0] > now}
            if sum(found[1] == owner for found in self._notes.values()) >= MOST_PER_OWNER:
                raise Throttled("too many sign-ins are under way; try again in a minute")
            self._notes[key] = (now + self._seconds, owner, note)

    def take(self, key: str) -> T | None:
        with self._lock:
            found = self._notes.pop(key, None)
        return found[2] if found and found[0] > time.monotonic() else None
