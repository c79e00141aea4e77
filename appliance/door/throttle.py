"""Slowing down guesses, so that a stranger's failures cost the account's holder nothing."""

import threading
import time
from collections.abc import Callable, Hashable, Sequence
from ipaddress import IPv6Address, ip_address, ip_network
from typing import NamedTuple

MOST_KEYS = 200_000


class Limit(NamedTuple):
    burst: int
    seconds: float
    """How long one more try takes to earn."""


Charge = tuple[Limit, Hashable]


def neighbourhood(address: str) -> str:
    """One IPv6 host can use any address of its /64."""
    try:
        parsed = ip_address(address)
    except ValueError:
        return address
    return str(ip_network((parsed, 64), strict=False)) if isinstance(parsed, IPv6Address) else address


class Throttle:
    """A try is charged before it is made, so parallel guesses count, and refunded if it was right."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._clear_at: dict[Charge, float] = {}

    def charge(self, charges: Sequence[Charge]) -> float:
        """Charge all and return 0, or none and return the seconds to wait."""
        with self._lock:
            now = self._clock()
            owed = [max(0, self._clear_at.get(charge, now) - now) for charge in charges]
            wait = max(debt - (limit.burst - 1) * limit.seconds for debt, (limit, _) in zip(owed, charges, strict=True))
            if wait > 1e-6:
                return wait
            for debt, charge in zip(owed, charges, strict=True):
                self._clear_at[charge] = now + debt + charge[0].seconds
            if len(self._clear_at) > MOST_KEYS:
                # The heaviest debts stay, so a flood of new keys does not wipe an account's slate.
                self._clear_at = dict(sorted(self._clear_at.items(), key=lambda item: -item[1])[: MOST_KEYS // 2])
            return 0

    def refund(self, charges: Sequence[Charge]) -> None:
        with self._lock:
            for charge in charges:
                if charge in self._clear_at:
                    self._clear_at[charge] -= charge[0].seconds
