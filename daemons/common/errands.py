"""Fetching a thing once for all the calls that need it at the same time."""

from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

T = TypeVar("T")


class Errands(Generic[T]):
    """A lock would not do: its waiters wake each other, a level deeper in the stack each time."""

    def __init__(self) -> None:
        self._waiting: dict[Hashable, list[Deferred[T]]] = {}

    def run(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> Deferred[T]:
        """A caller that gives up does not stop the work."""
        result: Deferred[T] = Deferred()
        waiting = self._waiting.setdefault(key, [])
        waiting.append(result)
        if len(waiting) == 1:
            Deferred.fromCoroutine(work()).addBoth(self._tell, key)
        return result

    def _tell(self, outcome: T | Failure, key: Hashable) -> None:
        for result in self._waiting.pop(key):
            if isinstance(outcome, Failure):
                result.errback(outcome)
            else:
                result.callback(outcome)
