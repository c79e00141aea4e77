"""Background work for the daemons that block: hostd, control and attach."""

import logging
import signal
import socket
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

from appliance.errors import ApplianceError
from daemons.common.process import HEARTBEAT_SECONDS, Watchdog

log = logging.getLogger(__name__)


def in_background(work: Callable[..., object], *arguments: Any) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def repeat(work: Callable[[], object], seconds: float, wake: threading.Event | None = None) -> None:
    """Run the work for ever, sooner when woken. A failure is logged once and does not end the loop."""
    sleeper = wake or threading.Event()

    def loop() -> None:
        last_failure = None
        while True:
            try:
                work()
                last_failure = None
            except Exception as error:
                if str(error) != last_failure:
                    log.error("%s: %s", work.__name__, error, exc_info=not isinstance(error, ApplianceError))
                last_failure = str(error)
            sleeper.wait(seconds)
            sleeper.clear()

    in_background(loop)


def serve(listener: socket.socket, handle: Callable[[socket.socket], None]) -> None:
    def accept() -> None:
        while True:
            try:
                in_background(handle, listener.accept()[0])
            except (OSError, RuntimeError):
                log.exception("cannot take a connection")
                time.sleep(0.1)

    in_background(accept)


def stay_alive() -> None:
    """The main thread's whole job. It returns when the daemon is asked to stop."""
    watchdog = Watchdog()
    log.info("started")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        while True:
            watchdog.feed()
            time.sleep(HEARTBEAT_SECONDS)


class KeyedLocks:
    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._locks: WeakValueDictionary[Hashable, threading.RLock] = WeakValueDictionary()

    @contextmanager
    def hold(self, key: Hashable, wait: bool = True) -> Iterator[bool]:
        with self._guard:
            lock = self._locks.setdefault(key, threading.RLock())
        held = lock.acquire(blocking=wait)
        try:
            yield held
        finally:
            if held:
                lock.release()
