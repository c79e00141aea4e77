"""Ending in good order when the process is told to stop."""

import asyncio
import os
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from appliance.agent.signals import ENDING, catch, heard


def on_signals(stop: Callable[[], object], names: tuple[str, ...] = ENDING) -> None:
    loop = asyncio.get_running_loop()

    def tell() -> None:
        with suppress(RuntimeError):  # The loop has ended already.
            loop.call_soon_threadsafe(stop)

    catch(tell, names)


async def until_stopped(serving: Coroutine[Any, Any, None]) -> None:
    """After a signal it is hardly waited for, since a server that is reading standard input cannot be cancelled."""
    task, over = asyncio.create_task(serving), asyncio.Event()
    task.add_done_callback(lambda _: over.set())
    on_signals(over.set)
    await over.wait()
    if task.done():
        task.result()
    else:
        task.cancel()
        await asyncio.wait([task], timeout=0.1)


def run_server(main: Coroutine[Any, Any, None]) -> None:
    """For a `main` that serves `until_stopped`. Once it has tidied up, a signal has its usual effect."""

    async def run() -> None:
        await main
        if heard and heard[0] == signal.SIGINT:
            os._exit(0)
        if heard:
            signal.signal(heard[0], signal.SIG_DFL)
            signal.raise_signal(heard[0])

    with suppress(KeyboardInterrupt):
        asyncio.run(run())
