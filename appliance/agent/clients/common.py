"""What the protocols share."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from appliance.agent.records import Turn
from appliance.agent.runtime import Runtime
from appliance.errors import Conflict, NotFound
from appliance.text import inert_source


async def owned(runtime: Runtime, turn: Turn) -> AsyncGenerator[dict[str, Any]]:
    """A turn's events. If their reader goes away first, the turn is interrupted."""
    try:
        async with aclosing(runtime.follow(turn)) as events:
            async for event in events:
                yield event
    finally:
        interrupt(runtime, turn.thread_id, turn.id)


def interrupt(runtime: Runtime, thread_id: str, turn_id: str | None = None) -> bool:
    """Whether there was such a turn. With no id, whichever is running."""
    if running := runtime.running.get(thread_id):
        with suppress(Conflict):
            runtime.interrupt(thread_id, turn_id or running.journal.turn.id)
            return True
    return False


def answer(runtime: Runtime, approval_id: str, allowed: bool, remember: bool = False) -> None:
    """An answer that comes too late changes nothing."""
    with suppress(NotFound):
        runtime.approvals.decide(approval_id, allowed, remember)


def subject_of(approval: dict[str, Any]) -> str:
    """The command, diff or arguments, with nothing in them left unseen."""
    return inert_source(approval["command"] or approval["diff"] or f"{approval['tool_name']} {approval['input']}")


def ground_of(approval: dict[str, Any]) -> str:
    return inert_source(f"{approval['description']} (layer {approval['layer']}, rule {approval['rule']})")
