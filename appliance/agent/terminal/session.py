"""One person's conversation: the open thread, its turn, and the questions that the turn asks."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any

import msgspec

from appliance.agent.changes import SETTINGS, changed
from appliance.agent.conversation import Usage
from appliance.agent.local import Computer
from appliance.agent.permissions import trust
from appliance.agent.readiness import sandbox_in_words
from appliance.agent.records import Thread, Turn, now
from appliance.agent.runtime import Runtime
from appliance.agent.terminal.drawing import Source, plain
from appliance.agent.terminal.screen import Screen
from appliance.agent.terminal.transcript import Transcript, usage_in_words
from appliance.errors import ApplianceError, Conflict, NotFound
from appliance.text import inert

POSTURES = {"ask": "Ask", "auto_review": "Auto-Review", "full_access": "Full Access"}
_REPLAYED_ITEMS = 20


class Session:
    def __init__(self, runtime: Runtime, computer: Computer, screen: Screen, tasks: asyncio.TaskGroup) -> None:
        self.runtime, self.computer, self.screen, self._tasks = runtime, computer, screen, tasks
        self.thread = self.blank()
        """One with no id is not saved until something is said in it."""
        self.turn: Turn | None = None
        self._usage = Usage()
        self._idle = asyncio.Event()
        self._transcript = Transcript(screen)
        screen.arriving, screen.status, screen.interrupt = self._transcript.arriving, self._status, self._interrupt

    def blank(self) -> Thread:
        return Thread(id="", created_at=now(), updated_at=now(), workspace="", allow_shell=True)

    def tell(self, text: str, style: str = "dim") -> None:
        self.screen.print(plain(text, style), gap=True)

    def change(self, changes: Mapping[str, Any]) -> None:
        if self.thread.id and changes:
            self.thread = self.runtime.update(self.thread.id, changes)
        else:
            self.computer.settle(thread := changed(self.thread, changes))
            self.thread = thread
        self.screen.app.invalidate()

    async def enter(self) -> None:
        """Say where the thread works, and show the end of what was said in it."""
        thread, threads = self.thread, self.runtime.store.threads
        folder = Path(thread.workspace)
        sandbox = await sandbox_in_words(msgspec.structs.replace(self.computer, workspace=folder))
        self.screen.print(
            plain(inert(folder), "bold"), plain(f"Sandbox: {sandbox} · /help lists commands", "dim"), gap=True
        )
        turns = threads.turns(thread.id)
        self._usage = sum((turn.usage for turn in turns), Usage())
        if turns:
            self.tell(f"Going on with {thread.id}: {thread.title}")
        for item in [item for turn in turns[-3:] for item in threads.items(turn)][-_REPLAYED_ITEMS:]:
            self._transcript.replay(msgspec.to_builtins(item))
        try:
            await self._offer_trust(trust.ProjectHooks.of(folder))
        except ApplianceError as error:
            self.tell(f"Warning: {error}", "yellow")

    async def _offer_trust(self, found: trust.ProjectHooks) -> None:
        if not found.hooks() or found.is_trusted(self.computer.home):
            return
        self.tell(f"This folder's {trust.FILE} has hooks, which run without asking once you trust them.", "yellow")
        for hook in found.hooks():
            self.screen.print(plain(f"  On {hook.event}:", "dim"), Source(hook.command))
        if await self.screen.ask("Trust them? [y]es, [n]o:", ["yes", "no"]) == "y":
            found.trust(self.computer.home)
            self.tell("They are trusted until the file changes.")
        else:
            self.tell("They will not run.")

    async def say(self, text: str) -> None:
        if self.turn:
            with suppress(Conflict):  # The turn is ending, so this starts the next.
                self.runtime.steer(self.thread.id, self.turn.id, text)
                return
            await self._idle.wait()
        if not self.thread.id:
            kept = {name: getattr(self.thread, name) for name in SETTINGS | {"workspace"}}
            self.thread = self.runtime.create_thread(kept)
        # The settings that the status line shows, even if another program has changed the thread's.
        shown = {"allow_shell": True, "mode": self.thread.mode, "permission_posture": self.thread.permission_posture}
        self.follow(self.runtime.start_turn(self.thread.id, text, shown, "person"))

    def follow(self, turn: Turn) -> None:
        self.turn = turn
        self._idle.clear()
        self._tasks.create_task(self._follow(turn))

    async def _follow(self, turn: Turn) -> None:
        asking: dict[str, asyncio.Task[None]] = {}
        try:
            async with aclosing(self.runtime.follow(turn)) as events:
                async for event in events:
                    name, payload = event["event"], event["payload"]
                    self._transcript.take(name, payload)
                    if name == "turn.usage":
                        self._usage += Usage(**payload["usage"])
                    elif name == "approval.required":
                        asking[payload["id"]] = self._tasks.create_task(self._ask(payload))
                    elif name == "approval.decided":
                        asking.pop(payload["approval_id"]).cancel()
        except ApplianceError as error:
            self.tell(f"Error: {error}", "red")
        finally:
            for task in asking.values():
                task.cancel()
            self.turn = None
            self._idle.set()

    async def _ask(self, approval: Mapping[str, Any]) -> None:
        choices = ["yes", "remember", "no"] if approval["remember"] else ["yes", "no"]
        answer = await self.screen.ask(f"Allow? {', '.join(f'[{each[0]}]{each[1:]}' for each in choices)}:", choices)
        with suppress(NotFound):  # It has just timed out.
            self.runtime.approvals.decide(approval["id"], answer in ("y", "r"), answer == "r")
            if answer in ("y", "r"):
                self.screen.print(plain("  Allowed, and remembered." if answer == "r" else "  Allowed.", "green"))

    def _interrupt(self) -> bool:
        if self.turn:
            with suppress(ApplianceError):
                self.runtime.interrupt(self.thread.id, self.turn.id)
        return self.turn is not None

    def _status(self) -> str:
        thread = self.thread
        facts = [
            self.turn and "Working: Enter steers, Ctrl-C stops",
            thread.mode == "plan" and "Plan",
            POSTURES.get(thread.permission_posture or ""),
            thread.model or thread.model_provider,
            self._usage.input_tokens and not self.turn and usage_in_words(msgspec.to_builtins(self._usage)),
        ]
        return " · ".join(str(fact) for fact in facts if fact)
