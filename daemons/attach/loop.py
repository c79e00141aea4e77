"""One connection's event loop. All of a connection's state is touched by its own thread alone, so it needs no locks."""

import logging
import os
import select
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import TypeVar

from appliance.errors import ApplianceError, Unavailable

log = logging.getLogger(__name__)

T = TypeVar("T")
Handler = Callable[[], object]


class Loop:
    """A descriptor is watched for reading or for writing. One that is used both ways is duplicated."""

    def __init__(self, workers: Executor) -> None:
        self._workers = workers
        self._epoll = select.epoll()
        self._handlers: dict[int, Handler] = {}
        self._due: dict[Handler, None] = {}
        self._results: deque[Handler] = deque()
        self._outstanding = 0
        self._bell = os.eventfd(0, os.EFD_SEMAPHORE | os.EFD_CLOEXEC)
        self.watch(self._bell, self._take_result)

    def watch(self, descriptor: int, handler: Handler, events: int = select.EPOLLIN) -> None:
        if descriptor not in self._handlers:
            self._epoll.register(descriptor, events)
            self._handlers[descriptor] = handler

    def unwatch(self, descriptor: int) -> None:
        if self._handlers.pop(descriptor, None):
            self._epoll.unregister(descriptor)

    def release(self, descriptor: int) -> None:
        self.unwatch(descriptor)
        os.close(descriptor)

    def soon(self, handler: Handler) -> None:
        """Once, before the next wait. Many small writes thus become one."""
        self._due[handler] = None

    def turn(self, seconds: float) -> None:
        due, self._due = self._due, {}
        for handler in due:
            handler()
        handlers = self._handlers
        ready = [(descriptor, handlers[descriptor]) for descriptor, _ in self._epoll.poll(0 if self._due else seconds)]
        for descriptor, handler in ready:
            if handlers.get(descriptor) is handler:
                handler()

    def offload(self, work: Callable[[], T], then: Callable[[T | ApplianceError], object]) -> None:
        """For what waits on another daemon. `then` is always called, so that it can release what it is given."""

        def run() -> None:
            result: T | ApplianceError
            try:
                result = work()
            except ApplianceError as error:
                result = error
            except Exception:
                log.exception("unexpected failure")
                result = Unavailable("the attach daemon failed; its log on the host has the details")
            self._results.append(partial(then, result))
            os.eventfd_write(self._bell, 1)

        self._workers.submit(run)
        self._outstanding += 1

    def _take_result(self) -> None:
        os.eventfd_read(self._bell)
        self._outstanding -= 1
        self._results.popleft()()

    def close(self) -> None:
        while self._outstanding:
            self._take_result()
        os.close(self._bell)
        self._epoll.close()
