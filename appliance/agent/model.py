"""Calling the model for a turn: streaming into the journal, trying again, and counting what was used."""

import asyncio
import random
import time
from itertools import count

from appliance.agent.conversation import Message, Text
from appliance.agent.journal import Journal
from appliance.agent.providers.base import Provider, ProviderError, Reply, Request
from appliance.agent.records import Item, ItemKind

ATTEMPTS = 5
FIRST_WAIT = 0.25


class Model:
    def __init__(self, provider: Provider, journal: Journal) -> None:
        self.provider, self._journal = provider, journal
        self._item: Item | None = None
        self._parts: list[str] = []
        journal.turn.effective_provider, journal.turn.effective_model = provider.name, provider.model

    @property
    def unfinished_text(self) -> str:
        """What was shown of a reply that was then interrupted."""
        return "".join(self._parts) if self._item and self._item.kind == "agent_message" else ""

    async def reply(self, request: Request, shown: bool = True) -> Reply:
        for attempt in count(1):
            started = time.monotonic()
            try:
                reply = await self.provider.complete(request, self._show if shown else lambda *_: None)
                break
            except ProviderError as error:
                # Without tools the text is the result, and whoever reads it as it comes would get it twice.
                begun = self.unfinished_text and not request.tools
                self._end_item(failed=True)
                if error.retry_after is None or attempt == ATTEMPTS or begun:
                    raise
                wait = max(error.retry_after, FIRST_WAIT * 2 ** (attempt - 1) * random.uniform(1, 1.5))
                self._journal.note(
                    "status", f"{error}; trying again in {wait:.1f} s", level="retry", category=error.category
                )
                await asyncio.sleep(wait)
        self._end_item()
        self._journal.spend(reply.usage, round((time.monotonic() - started) * 1000))
        return reply

    async def consult(self, instructions: str, prompt: str) -> str:
        """One question aside, with no tools and no history."""
        return (await self.reply(Request(instructions, [Message("user", [Text(prompt)])]), shown=False)).message.text

    def _show(self, kind: ItemKind, text: str) -> None:
        if not self._item or self._item.kind != kind:
            self._end_item()
            self._item = self._journal.start(kind)
        self._parts.append(text)
        self._journal.stream(self._item, text)

    def _end_item(self, failed: bool = False) -> None:
        if self._item:
            self._journal.end(self._item, "".join(self._parts), "failed" if failed else "completed")
        self._item, self._parts = None, []
