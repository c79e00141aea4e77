"""One turn with nobody to ask, as `appliance agent exec` runs it."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import Any

import msgspec
from msgspec import Struct

from appliance.agent import signals, stopping
from appliance.agent.local import Computer, open_runtime
from appliance.agent.records import Thread
from appliance.agent.reports import Report
from appliance.agent.runtime import Runtime
from appliance.errors import ApplianceError, Conflict, NotFound

Events = AsyncGenerator[dict[str, Any]]
"""`thread.started`, then the turn's events to its end. An ApplianceError ends the run as failed."""


class Job(Struct, frozen=True):
    prompt: str
    thread: dict[str, Any]
    """What the thread keeps."""
    turn: dict[str, Any]
    """What holds for this run alone."""
    offers_tools: bool
    saved: bool
    resume: str | None = None
    latest: bool = False

    def settings(self, used_tools: bool) -> dict[str, Any]:
        """A resumed conversation keeps its tools, but not the leave to run them unasked."""
        if not (self.offers_tools or used_tools):
            return self.turn | {"allowed_tools": []}
        resumed = self.latest or self.resume is not None
        return {"allow_shell": True} | ({"permission_posture": "ask"} if resumed else {}) | self.turn


def thread_to_resume(runtime: Runtime, computer: Computer, prefix: str | None) -> Thread:
    """With no id, the latest of this folder."""
    if prefix is not None:
        return runtime.store.threads.starting_with(prefix)
    for thread in runtime.store.threads.newest_first(workspace=str(computer.workspace.resolve())):
        # An editor opens threads in which nothing is ever said.
        if thread.latest_turn_id:
            return thread
    raise NotFound(f"there is no saved conversation in {computer.workspace} to continue")


async def run_here(job: Job, computer: Computer, stop: asyncio.Event) -> Events:
    async with open_runtime(computer, "exec", job.saved) as runtime:
        if job.latest or job.resume is not None:
            thread = thread_to_resume(runtime, computer, job.resume)
            thread = runtime.update(thread.id, job.thread) if job.thread else thread
        else:
            thread = runtime.create_thread(job.thread)
        used_tools = runtime.store.history.has_tool_use(thread.id)
        yield {"event": "thread.started", "payload": {"thread": msgspec.to_builtins(thread)}}
        turn = runtime.start_turn(thread.id, job.prompt, job.settings(used_tools), "nobody")

        async def interrupt_when_told() -> None:
            await stop.wait()
            with suppress(Conflict):
                runtime.interrupt(thread.id, turn.id)

        waiting = asyncio.create_task(interrupt_when_told())
        try:
            async with aclosing(runtime.follow(turn)) as events:
                async for event in events:
                    yield event
        finally:
            waiting.cancel()


async def report_on(run: Callable[[asyncio.Event], Events], report: Report) -> int:
    """Returns the exit status. `run` is given what is set when the user interrupts."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    stopping.on_signals(stop.set)
    report.outlet.on_failure = lambda: loop.call_soon_threadsafe(stop.set)
    try:
        async with aclosing(run(stop)) as events:
            async for event in events:
                report.take(event)
    except ApplianceError as error:
        report.fail(str(error))
    finally:
        status = await conclude(report)
    return status


async def conclude(report: Report) -> int:
    status = report.finish()
    await report.outlet.close(lambda: signals.heard)
    status = 1 if report.outlet.failure else status
    return 128 + signals.heard[0] if signals.heard and status else status
