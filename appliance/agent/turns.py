"""Running one turn from start to end, whatever becomes of it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from appliance.agent.approvals import Approvals
from appliance.agent.calls import Call
from appliance.agent.conversation import ToolUse
from appliance.agent.engine import Engine, Steering, Stopped
from appliance.agent.instructions import instructions
from appliance.agent.journal import Journal
from appliance.agent.model import Model
from appliance.agent.permissions.occasion import Occasion
from appliance.agent.permissions.pipeline import Pipeline
from appliance.agent.place import Equipment, Place
from appliance.agent.providers.base import ProviderError
from appliance.agent.records import Status, Termination, Thread, Turn, Watcher
from appliance.agent.sessions import ENDING_SECONDS, Sessions, briefly
from appliance.agent.store.store import Store
from appliance.errors import ApplianceError

Ending = tuple[Status, Termination, str | None, str | None]
Work = Callable[["RunningTurn", Equipment, Pipeline], Awaitable[None]]


class RunningTurn:
    def __init__(self, store: Store, approvals: Approvals, thread: Thread, turn: Turn, watcher: Watcher) -> None:
        self._store, self._approvals, self._thread, self._watcher = store, approvals, thread, watcher
        self.journal = Journal(store, turn)
        self.steering = Steering()
        self.ended = asyncio.Event()
        self.fault: BaseException | None = None
        self._model: Model | None = None
        self._interruption: str | None = None

    def begin(self, place: Place, sessions: Sessions, work: Work, release: Callable[[], None]) -> None:
        # The end is written in a callback, since a task that is cancelled before it starts runs none of its code.
        self._task = asyncio.create_task(self._run(place, sessions, work))
        self._task.add_done_callback(partial(self._end, release))

    def interrupt(self, reason: str | None = None) -> None:
        """Only the first cancels, so that a second cannot cut short the ending of processes."""
        self.steering.closed = True
        if not self._task.cancelling():
            self._interruption = reason
            self._task.cancel()

    async def _run(self, place: Place, sessions: Sessions, work: Work) -> None:
        async with place.equip(self._thread, self.journal.turn, self.journal.warn) as equipment:
            pipeline = await Pipeline.open(self._occasion(equipment))
            turn = self.journal.turn
            turn.approval_posture, turn.sandbox_posture = pipeline.posture, pipeline.sandbox_mode
            status = "failed"
            try:
                await sessions.enter(self._thread, turn, pipeline)
                await work(self, equipment, pipeline)
                status = "completed"
            except Exception as error:
                self.steering.closed = True
                await pipeline.observe("on_error", error=self._store.secrets.masked(str(error)))
                raise
            finally:
                if not self._task.cancelling():
                    await pipeline.observe("turn_end", status=status)
                elif not await briefly(pipeline.observe("turn_end", status="interrupted")):
                    self.journal.warn(
                        f"the turn_end hooks of an interrupted turn were stopped after {ENDING_SECONDS} s"
                    )

    def _end(self, release: Callable[[], None], task: asyncio.Task[None]) -> None:
        try:
            ending = ("interrupted", "canceled", self._interruption, None) if task.cancelled() else _ending(task)
            self.fault = task.exception() if ending[3] == "internal" else None
            # If this cannot be stored, the turn is found unfinished and closed later.
            with suppress(ApplianceError):
                self.journal.close(*ending)
        finally:
            release()
            self.ended.set()

    def _occasion(self, equipment: Equipment) -> Occasion:
        async def review(task: str, prompt: str) -> str:
            return await (await self._connect(equipment)).consult(task, self._store.secrets.masked(prompt))

        ask = partial(self._approvals.ask, self.journal, equipment.config.approval_timeout_secs)
        return Occasion(
            thread_id=self._thread.id,
            turn_id=self.journal.turn.id,
            config=equipment.config,
            home=equipment.home,
            settings=self._thread,
            executor=equipment.executor,
            tools=equipment.tools,
            record=equipment.record,
            ask=None if self._watcher == "nobody" else ask,
            review=review if self._watcher == "person" else None,
            grants=frozenset(self._thread.grants),
            remember=self._remember,
            warn=self.journal.warn,
            loosest=equipment.loosest,
            may_elevate=equipment.may_elevate,
            files_above=equipment.files_above,
        )

    def _remember(self, grant: str) -> None:
        threads = self._store.threads
        threads.change(self._thread.id, grants=[*threads.get(self._thread.id).grants, grant])

    async def _connect(self, equipment: Equipment) -> Model:
        self._model = self._model or Model(await equipment.provider(), self.journal)
        return self._model

    async def _engine(self, equipment: Equipment, pipeline: Pipeline) -> Engine:
        model, context = await self._connect(equipment), self._store.history.context(self._thread.id)
        return Engine(model, pipeline, context, self.journal, self._thread, self.steering)

    async def converse(self, equipment: Equipment, pipeline: Pipeline, prompt: str, mode_changed: bool) -> None:
        engine = await self._engine(equipment, pipeline)
        if mode_changed:
            await pipeline.observe("mode_change", mode=pipeline.mode)
        added = self._thread.system_prompt
        system = await instructions(pipeline, equipment.executor, equipment.home, added, self.journal)
        engine.system = self._store.secrets.masked(system)
        await engine.converse(prompt)

    async def compact(self, equipment: Equipment, pipeline: Pipeline) -> None:
        engine = await self._engine(equipment, pipeline)
        if engine.context.messages:
            await engine.compact(engine.model.provider.context_tokens)

    async def call_tool(self, _: Equipment, pipeline: Pipeline, use: ToolUse) -> None:
        await Call(use, self.journal).run(pipeline)


def _ending(task: asyncio.Task[None]) -> Ending:
    match task.exception():
        case None:
            return "completed", "resolved", None, None
        case Stopped() as stop:
            return "failed", stop.why, str(stop), stop.category
        case ProviderError() as error:
            return "failed", "timeout" if error.category == "timeout" else "model_error", str(error), error.category
        case ApplianceError() as error:
            return "failed", "tool_error", str(error), "setup"
        case error:
            logging.getLogger(__name__).error("a turn failed", exc_info=error)
            return "failed", "tool_error", f"a fault in the agent: {error!r}", "internal"
