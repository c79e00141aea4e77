"""Threads and their turns. Every interface is a thin layer over this."""

from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing, closing
from functools import partial
from sqlite3 import Connection
from typing import Any

import msgspec

from appliance.agent.approvals import Approvals
from appliance.agent.changes import changed, checked_prompt
from appliance.agent.conversation import ToolUse
from appliance.agent.journal import Journal
from appliance.agent.place import Place
from appliance.agent.records import Thread, Turn, Watcher, headline, new_id, now
from appliance.agent.sessions import Sessions
from appliance.agent.store.store import Store
from appliance.agent.turns import RunningTurn, Work
from appliance.errors import Conflict, Unavailable

_STOPPED = "the agent stopped during this turn"


class Runtime:
    def __init__(self, store: Store, place: Place) -> None:
        self.store, self._place = store, place
        self.approvals = Approvals(store.secrets)
        self.running: dict[str, RunningTurn] = {}
        """By thread."""
        self.on_fault: Callable[[BaseException], None] = lambda _: None
        """Told of a fault in the agent that ended a turn."""
        self._sessions = Sessions(place)
        self.close_abandoned()

    def close_abandoned(self, thread_id: str | None = None) -> None:
        """End the turns whose process is gone."""
        for turn in self.store.threads.open_turns(thread_id):
            if turn.thread_id not in self.running and (claim := self.store.db.claim(turn.thread_id)):
                with closing(claim):
                    self._close_open_turns(turn.thread_id)

    def _close_open_turns(self, thread_id: str) -> None:
        for turn in self.store.threads.open_turns(thread_id):
            Journal(self.store, turn).close("interrupted", "canceled", _STOPPED)

    def create_thread(self, changes: Mapping[str, Any], owner: str = "") -> Thread:
        blank = Thread(id=new_id("thr"), created_at=now(), updated_at=now(), workspace="", owner=owner)
        return self._add(changed(blank, changes), "thread.started")

    def fork(self, thread_id: str, changes: Mapping[str, Any] = {}, owner: str = "") -> Thread:
        """The model knows all that was said in the source. Nothing that was remembered there carries over."""
        fresh = {"id": new_id("thr"), "created_at": now(), "updated_at": now(), "owner": owner, "grants": []}
        thread = changed(self.store.threads.get(thread_id), {**changes, **fresh, "archived": False})
        with self.store.db.transaction():
            self.store.threads.put(thread)
            self.store.history.copy(thread_id, thread.id)
            thread.latest_turn_id = self.store.threads.copy_turns(thread_id, thread.id)
            return self._add(thread, "thread.forked", source_thread_id=thread_id)

    def _add(self, thread: Thread, event: str, **facts: Any) -> Thread:
        # A thread whose folder or provider is gone can still be named and put away.
        if not facts.get("changes") or facts["changes"].keys() - {"title", "archived"}:
            self._place.settle(thread)
        thread.auto_approve = thread.permission_posture == "full_access"
        with self.store.db.transaction():
            thread = self.store.threads.put(thread)
            self.store.events.emit(thread.id, event, {"thread": thread, **facts})
        return thread

    def update(self, thread_id: str, changes: Mapping[str, Any]) -> Thread:
        """A turn that is running keeps the settings that it started with."""
        with self.store.db.transaction():
            thread = changed(self.store.threads.get(thread_id), {**changes, "updated_at": now()})
            if "workspace" in changes and self.store.threads.open_turns(thread_id):
                raise Conflict("the workspace cannot change while a turn is running")
            return self._add(thread, "thread.updated", changes=dict(changes))

    def delete(self, thread_id: str) -> None:
        with closing(self._claim(thread_id)):
            self.store.db.erase(thread_id)
        self.store.db.drop_lock(thread_id)

    def detail(self, thread_id: str) -> dict[str, Any]:
        """One moment's state: the events after `latest_seq` bring it up to date."""
        self.close_abandoned(thread_id)
        threads = self.store.threads
        with self.store.db.transaction(writing=False):
            thread, turns = threads.get(thread_id), threads.turns(thread_id)
            return {
                "thread": thread,
                "turns": turns,
                "items": [item for turn in turns for item in threads.items(turn)],
                "latest_seq": self.store.events.latest(thread_id),
                "pending_approvals": self.approvals.pending(thread_id),
            }

    def start_turn(
        self,
        thread_id: str,
        prompt: object,
        settings: Mapping[str, Any] = {},
        watcher: Watcher = "program",
        actor: str = "",
    ) -> Turn:
        """The settings are for this turn alone."""
        text, thread = checked_prompt(prompt), changed(self.store.threads.get(thread_id), settings)
        before = thread.latest_turn_id and self.store.threads.turn(thread_id, thread.latest_turn_id).mode
        work = partial(RunningTurn.converse, prompt=text, mode_changed=before not in (None, thread.mode))
        return self._begin(thread, text, work, watcher, actor, said=True)

    def compact(self, thread_id: str, actor: str = "") -> Turn:
        return self._begin(self.store.threads.get(thread_id), "Compact", RunningTurn.compact, "nobody", actor)

    def call_tool(self, thread_id: str, name: str, arguments: dict[str, Any], watcher: Watcher) -> Turn:
        """A turn with no model in it, for a client that has its own. Its tool item holds the result."""
        work = partial(RunningTurn.call_tool, use=ToolUse(new_id("call"), name, arguments))
        return self._begin(self.store.threads.get(thread_id), name, work, watcher, "")

    def _claim(self, thread_id: str) -> Connection:
        claim = None if thread_id in self.running else self.store.db.claim(self.store.threads.get(thread_id).id)
        if not claim:
            raise Conflict("the thread has a turn that is still running; steer it, interrupt it, or wait")
        return claim

    def _begin(self, thread: Thread, text: str, work: Work, watcher: Watcher, actor: str, said: bool = False) -> Turn:
        self._place.settle(thread)
        summary = headline(self.store.secrets.masked(text))
        turn = Turn(
            id=new_id("turn"),
            thread_id=thread.id,
            input_summary=summary,
            created_at=now(),
            started_at=now(),
            mode=thread.mode,
            effective_provider=thread.model_provider or "",
            effective_model=thread.model or "",
            actor=actor,
        )
        running, claim = RunningTurn(self.store, self.approvals, thread, turn, watcher), self._claim(thread.id)
        try:
            with self.store.db.transaction():
                self._close_open_turns(thread.id)
                turn.after_seq = self.store.events.latest(thread.id)
                self.store.threads.change(
                    thread.id, latest_turn_id=turn.id, title=thread.title or headline(summary, 60)
                )
                running.journal.save()
                running.journal.emit("turn.started", {"turn": turn})
                running.journal.emit("turn.lifecycle", {"status": turn.status})
                if said:
                    running.journal.note("user_message", text)
        except BaseException:
            claim.close()
            raise

        def release() -> None:
            del self.running[thread.id]
            claim.close()
            if running.fault:
                self.on_fault(running.fault)

        running.steering.closed = not said
        self.running[thread.id] = running
        running.begin(self._place, self._sessions, work, release)
        return self.store.threads.turn(thread.id, turn.id)

    def _active(self, thread_id: str, turn_id: str) -> RunningTurn:
        self.close_abandoned(thread_id)
        turn, running = self.store.threads.turn(thread_id, turn_id), self.running.get(thread_id)
        if not running or running.journal.turn.id != turn_id:
            raise Conflict("that turn has ended" if turn.ended_at else "that turn is running in another process")
        return running

    def steer(self, thread_id: str, turn_id: str, prompt: object) -> Turn:
        text, running = checked_prompt(prompt), self._active(thread_id, turn_id)
        if running.steering.closed:
            raise Conflict("that turn takes no more input; start a new one")
        journal = running.journal
        journal.turn.steer_count += 1
        with self.store.db.transaction():
            journal.save()
            journal.emit("turn.steered", {"thread_id": thread_id, "turn_id": turn_id, "input": text})
            running.steering.waiting.append(journal.start("user_message", text, "queued"))
        return self.store.threads.turn(thread_id, turn_id)

    def interrupt(self, thread_id: str, turn_id: str, reason: str | None = None) -> Turn:
        running = self._active(thread_id, turn_id)
        running.interrupt(reason)
        running.journal.emit("turn.interrupt_requested", {"thread_id": thread_id, "turn_id": turn_id})
        return self.store.threads.turn(thread_id, turn_id)

    async def follow(self, turn: Turn) -> AsyncGenerator[dict[str, Any]]:
        """Each event of a turn, from its first to `turn.completed`, as the Runtime API gives them."""
        async with aclosing(self.store.events.follow(turn.thread_id, turn.after_seq)) as batches:
            async for batch in batches:
                for stored in batch:
                    event = msgspec.json.decode(stored.data)
                    if event["turn_id"] == turn.id:
                        yield event
                        if stored.name == "turn.completed":
                            return
                if not batch:
                    self.close_abandoned(turn.thread_id)
        raise Unavailable("the thread was deleted")

    async def close(self) -> None:
        """Interrupt every turn, wait until their processes have ended, and end every session."""
        turns = list(self.running.values())
        for running in turns:
            running.interrupt(_STOPPED)
        for running in turns:
            await running.ended.wait()
        await self._sessions.end()
