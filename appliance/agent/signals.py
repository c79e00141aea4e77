"""Catching the signals that end a process. This loads at once, so that it can come before all slow imports."""

import signal
from collections.abc import Callable

ENDING = ("SIGINT", "SIGTERM", "SIGHUP")

heard: list[int] = []
"""The signals that this process has caught."""


def catch(then: Callable[[], object] = lambda: None, names: tuple[str, ...] = ENDING) -> None:
    """`then` is called for each signal, and at once if one has come already."""

    def handle(number: int, _: object) -> None:
        heard.append(number)
        then()

    for name in names:
        # `nohup` means it.
        if hasattr(signal, name) and (name != "SIGHUP" or signal.getsignal(getattr(signal, name)) != signal.SIG_IGN):
            signal.signal(getattr(signal, name), handle)
    if heard:
        then()
