"""The loop: ask the model, run the calls that it makes, and go round until it makes none."""

import asyncio
from itertools import count

from msgspec import Struct

from appliance.agent import compaction
from appliance.agent.calls import Call
from appliance.agent.conversation import Message, Text, ToolResult, ToolUse
from appliance.agent.journal import Journal
from appliance.agent.model import Model
from appliance.agent.permissions.pipeline import Pipeline
from appliance.agent.providers.base import ProviderError, Reply, Request
from appliance.agent.records import Item, Settings, Termination
from appliance.agent.store.history import Context
from appliance.errors import Forbidden

MAX_TURNS = 500
MOST_UNANSWERED = 3
"""A model that goes on making calls which nobody can approve is stopped after this many."""


class Stopped(Exception):
    def __init__(self, why: Termination, message: str, category: str | None = None) -> None:
        super().__init__(message)
        self.why, self.category = why, category or why


class Steering(Struct):
    """What the user says during a turn. The model gets it before its next call."""

    waiting: list[Item] = []
    closed: bool = False


class Engine(Struct):
    model: Model
    pipeline: Pipeline
    context: Context
    journal: Journal
    settings: Settings
    steering: Steering
    system: str = ""
    _requests: list[str] = []
    _calls_made: int = 0
    _least_tokens: int = 0
    """What the instructions and the request take by themselves, which no summary can save."""
    _unanswered: list[str] = []

    async def converse(self, prompt: str) -> None:
        self._hear(await self.pipeline.submit(prompt))
        for step in count():
            if step == (self.settings.max_turns or MAX_TURNS):
                raise Stopped(
                    "budget_exhausted", f"the limit of {step} model calls was reached before the work was done"
                )
            await self._hear_steering()
            reply = await self._reply()
            if reply.stop == "refusal":
                raise Stopped("model_error", "the provider declined to answer", "refusal")
            for use in reply.message.tool_uses:
                await self._run(use)
            if not reply.message.tool_uses and not self.steering.waiting:
                break
        self.steering.closed = True
        if self._unanswered:
            raise Stopped("approval_required", self._unanswered[-1])
        if reply.stop == "length":
            raise Stopped("budget_exhausted", "the reply was cut off at the model's limit of output", "length")

    def _hear(self, text: str) -> None:
        self._requests.append(text)
        self.context.say(text)

    async def _hear_steering(self) -> None:
        while self.steering.waiting:
            item = self.steering.waiting.pop(0)
            try:
                self._hear(await self.pipeline.submit(item.detail))
                self.journal.end(item, item.detail)
            except Forbidden as refusal:
                self.journal.end(item, item.detail, "failed")
                self.journal.warn(str(refusal))

    async def _reply(self) -> Reply:
        room = self.model.provider.context_tokens
        if self.context.tokens > compaction.threshold(room, self._least_tokens) and len(self.context.messages) > 1:
            await self.compact(room)
        try:
            return await self._ask()
        except ProviderError as error:
            if error.category != "context" or len(self.context.messages) == 1:
                raise
        await self.compact(min(room, self.context.tokens))
        return await self._ask()

    async def _ask(self) -> Reply:
        request = Request(self.system, self.context.messages, [tool.spec for tool in self.pipeline.offered])
        try:
            reply = await self.model.reply(request)
        except asyncio.CancelledError:
            if shown := self.model.unfinished_text:
                self.context.add(Message("assistant", [Text(shown)]))
            raise
        first = len(self.context.messages) == 1
        self.context.add(reply.message, reply.usage.input_tokens + reply.usage.output_tokens)
        self._least_tokens = self.context.tokens if first else self._least_tokens
        return reply

    async def compact(self, room: int) -> None:
        item = self.journal.start("context_compaction", "Summarising the conversation so far")
        before = self.context.tokens
        if not (summary := (await self._summarise(room // 2)).strip()):
            raise Stopped("model_error", "the model gave an empty summary, so the history is kept as it was")
        self.context.add(compaction.in_place_of_history(summary, self._requests), summary=True)
        self.journal.end(item, summary, tokens_before=before, tokens_after=self.context.tokens)

    async def _summarise(self, tokens: int) -> str:
        text = compaction.transcript(self.context.messages, tokens)
        try:
            return await self.model.consult(compaction.INSTRUCTIONS, text)
        except ProviderError as error:
            # The server has less room than the settings say.
            if error.category != "context" or tokens < compaction.FEWEST_TOKENS:
                raise
        return await self._summarise(tokens // 2)

    async def _run(self, use: ToolUse) -> None:
        if self._calls_made == self.settings.max_tool_calls:
            raise Stopped("budget_exhausted", f"the limit of {self._calls_made} tool calls was reached")
        self._calls_made += 1
        call = Call(use, self.journal)
        outcome = await call.run(self.pipeline)
        result = outcome.result
        self.context.add(Message("user", [ToolResult(use.id, result.output or "(no output)", result.failed)]))
        if outcome.decision == "unanswered":
            self._unanswered.append(result.output)
            if len(self._unanswered) == MOST_UNANSWERED:
                raise Stopped("approval_required", result.output)
        elif call.has_effects and not result.failed:
            # The model found another way to do the work.
            self._unanswered.clear()
