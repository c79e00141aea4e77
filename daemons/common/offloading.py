"""Work that blocks, kept off the reactor's thread."""

from collections.abc import Callable
from typing import Any, TypeVar

from twisted.internet.defer import Deferred
from twisted.internet.threads import deferToThreadPool

from daemons.common.links import Reactor

T = TypeVar("T")


def in_thread(reactor: Reactor, work: Callable[..., T], *arguments: Any) -> Deferred[T]:
    return deferToThreadPool(reactor, reactor.getThreadPool(), work, *arguments)
