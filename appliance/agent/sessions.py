"""A session, as hooks know it: one thread's use by one process."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

import msgspec

from appliance.agent.permissions import hooks
from appliance.agent.permissions.occasion import Occasion
from appliance.agent.permissions.pipeline import Pipeline
from appliance.agent.place import Place
from appliance.agent.records import Thread, Turn
from appliance.errors import ApplianceError

ENDING_SECONDS = 5
"""What hooks get in all, when the user is waiting for something to stop."""
_AT_ONCE = 8
log = logging.getLogger(__name__)


async def briefly(work: Coroutine[Any, Any, None]) -> bool:
    """Whether it ended in time. It has a task of its own, since the caller may have been cancelled."""
    task = asyncio.create_task(work)
    await asyncio.wait([task], timeout=ENDING_SECONDS)
    late = task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    return not late


class Sessions:
    def __init__(self, place: Place) -> None:
        self._place = place
        self._begun: set[str] = set()
        self._to_end: dict[str, tuple[Thread, Turn]] = {}

    async def enter(self, thread: Thread, turn: Turn, pipeline: Pipeline) -> None:
        """As each turn starts."""
        if pipeline.is_observed("session_end"):
            self._to_end[thread.id] = thread, turn
        if thread.id not in self._begun:
            self._begun.add(thread.id)
            await pipeline.observe("session_start")

    async def end(self) -> None:
        """Once no turn is running."""
        waiting, self._to_end = list(self._to_end.values()), {}

        async def take_each() -> None:
            while waiting:
                try:
                    await self._end(*waiting.pop())
                except ApplianceError as error:
                    log.warning("Warning: the session_end hooks did not run: %s", error)

        async def together() -> None:
            await asyncio.gather(*(take_each() for _ in range(_AT_ONCE)), *hooks.last_words(), return_exceptions=True)

        if (waiting or hooks.last_words()) and not await briefly(together()):
            log.warning(
                "Warning: hooks were still running %g s after the agent's end, and were stopped", ENDING_SECONDS
            )

    async def _end(self, thread: Thread, turn: Turn) -> None:
        warnings: list[str] = []
        # With no tools, no MCP server is started.
        thread = msgspec.structs.replace(thread, allowed_tools=[])
        async with self._place.equip(thread, turn, warnings.append) as equipment:
            pipeline = await Pipeline.open(
                Occasion(
                    thread_id=thread.id,
                    turn_id=turn.id,
                    config=equipment.config,
                    home=equipment.home,
                    settings=thread,
                    executor=equipment.executor,
                    tools=equipment.tools,
                    record=equipment.record,
                    ask=None,
                    review=None,
                    grants=frozenset(),
                    remember=lambda _: None,
                    warn=warnings.append,
                )
            )
            warnings.clear()  # The turn gave these already.
            await pipeline.observe("session_end", status=turn.status)
        for warning in warnings:
            log.warning("Warning: %s", warning)
