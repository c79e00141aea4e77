"""Blocking work for coroutines. Each piece gets a thread of its own, so a slow push holds up no other."""

import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.threads import blockingCallFromThread
from twisted.python.failure import Failure

from appliance.git.runner import Job
from daemons.common.links import Reactor

T = TypeVar("T")


async def in_thread(reactor: Reactor, work: Callable[[], T], job: Job | None = None) -> T:
    """Cancelling stops the job and waits for the thread, so that its files can then be removed."""
    result: Deferred[T] = Deferred()
    ended: Deferred[None] = Deferred()

    def finish(outcome: T | Failure) -> None:
        if not result.called:
            result.errback(outcome) if isinstance(outcome, Failure) else result.callback(outcome)
        ended.callback(None)

    def run() -> None:
        try:
            outcome: T | Failure = work()
        except Exception:
            outcome = Failure()
        reactor.callFromThread(finish, outcome)

    threading.Thread(target=run, daemon=True).start()
    try:
        return await result
    except CancelledError:
        if job:
            job.stop()
            await ended
        raise


def from_thread(reactor: Reactor, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    def start() -> Deferred[T]:
        return Deferred.fromCoroutine(work())

    return blockingCallFromThread(reactor, start)  # type: ignore[arg-type]
