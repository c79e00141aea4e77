"""The agent on the appliance: its tools act in a workspace, and all else happens on the host."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from appliance.agent.config import Config
from appliance.agent.place import Equipment
from appliance.agent.records import Posture, Thread, Turn
from appliance.agent.store.threads import Threads
from appliance.agent.tools.catalogue import BUILT_IN
from appliance.audit.events.agent import AgentTool, AgentTurn
from appliance.errors import Conflict, Forbidden, Invalid
from appliance.names import SYSTEM
from appliance.wire import audit
from appliance.wire.chat import Seat, Serve, Terms, Ticket
from daemons.chat import models
from daemons.chat.inside.executor import WorkspaceExecutor
from daemons.chat.inside.shell import Shell
from daemons.chat.shelves import Shelf
from daemons.common.notes import Notes

VISIT: ContextVar[Serve] = ContextVar("visit")
"""The request that is being served. A turn inherits that of the request which started it."""

CONFIG = Config(
    sandbox_mode="external-sandbox", sandbox_network=True, approval_timeout_secs=3600, provider_timeout_secs=300
)
"""The workspace is the sandbox, and its network is governed already. An approval may wait in the inbox."""


class Hosted:
    threads: Threads

    def __init__(self, seat: Seat, shelf: Shelf, notes: Notes) -> None:
        self._seat, self._shelf, self._notes = seat, shelf, notes
        self._proxy = models.Proxy(seat.workspace_id)
        self._verdicts: dict[Ticket, Terms | str] = {}
        self.full = ""
        self.turns: dict[str, Ticket] = {}
        """By thread."""

    def revise(self, verdicts: Mapping[Ticket, Terms | str], full: str) -> None:
        self._verdicts.update(verdicts)
        self.full = full

    def refusal(self, ticket: Ticket) -> str:
        verdict = self._verdicts[ticket]
        return verdict if isinstance(verdict, str) else ""

    def hindrance(self, ticket: Ticket) -> str:
        """Why a turn may not go on."""
        verdict = self._verdicts[ticket]
        if isinstance(verdict, str):
            return verdict
        return self.full if verdict.running else f"{self._seat.workspace} was stopped"

    def _terms(self, ticket: Ticket) -> Terms:
        verdict = self._verdicts[ticket]
        if isinstance(verdict, str):
            raise Forbidden(verdict)
        return verdict

    def _loosest(self, ticket: Ticket) -> Posture:
        verdict = self._verdicts[ticket]
        return "ask" if isinstance(verdict, str) else verdict.loosest

    def settle(self, thread: Thread) -> None:
        """The folder is looked for when a turn starts, since the workspace may be stopped until then."""
        if not thread.workspace.isprintable():
            raise Invalid(f"{thread.workspace[:200]!a} is not a folder")
        thread.permission_posture = thread.permission_posture or CONFIG.permission_posture
        models.fill_in(thread, VISIT.get().offers)

    @asynccontextmanager
    async def equip(self, thread: Thread, turn: Turn, warn: Callable[[str], None]) -> AsyncIterator[Equipment]:
        visit = VISIT.get()
        ticket, record = visit.ticket, partial(self._record, visit.ticket)
        if why := self.hindrance(ticket):
            raise Conflict(why)
        if self._loosest(ticket) == "ask" and thread.permission_posture != "ask":
            warn("this workspace's profile allows no posture but Ask, so this turn asks")
        self.turns[thread.id] = ticket
        try:
            await record(AgentTurn(chain="", thread=thread.id, turn=turn.id, session=ticket.session_id))
            async with aclosing(Shell(self._seat.workspace_id, visit.terms.actor)) as shell:
                executor = await WorkspaceExecutor.open(
                    shell, thread.workspace, visit.clone, partial(self._shelf.mark, thread.id)
                )
                if executor.root != thread.workspace:
                    self.threads.change(thread.id, workspace=executor.root)
                yield Equipment(
                    config=CONFIG,
                    home=None,
                    provider=partial(
                        self._proxy.connect,
                        thread,
                        visit.offers,
                        lambda: self._terms(ticket).model_key,
                        CONFIG.provider_timeout_secs,
                    ),
                    executor=executor,
                    tools=BUILT_IN,
                    record=record,
                    loosest=partial(self._loosest, ticket),
                    files_above=executor.files_above,
                )
        finally:
            del self.turns[thread.id]

    async def _record(self, ticket: Ticket, event: Any) -> None:
        seat = self._seat
        event.chain, event.org = seat.org.id, seat.org.name
        event.workspace, event.workspace_id = seat.workspace, seat.workspace_id
        event.actor = VISIT.get().terms.actor if event.actor == SYSTEM else event.actor
        if event.outcome == "deny":
            self._notes.add(event)
            return
        self._require_standing(ticket, event)
        await asyncio.to_thread(audit.record, event)
        self._require_standing(ticket, event)

    def _require_standing(self, ticket: Ticket, event: object) -> None:
        """The terms may have changed while the call was being judged or recorded."""
        unasked = isinstance(event, AgentTool) and (event.rule == "full_access" or event.layer == "auto_review")
        if self._terms(ticket).loosest == "ask" and unasked:
            raise Forbidden("the workspace's profile has just been tightened, so this call needs approval; try again")
