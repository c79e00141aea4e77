"""Writing down one turn as it happens: its items, their text as it streams, and its end."""

from typing import Any

from appliance.agent.conversation import Usage
from appliance.agent.records import UNFINISHED, Item, ItemKind, Status, Termination, Turn, headline, new_id, now
from appliance.agent.store.store import Store

_EVENTS = {"completed": "item.completed", "failed": "item.failed"}


class Journal:
    def __init__(self, store: Store, turn: Turn) -> None:
        self._store, self.turn = store, turn
        self.secrets = store.secrets
        self._held: dict[str, str] = {}

    def emit(self, name: str, payload: dict[str, Any], item: Item | None = None) -> None:
        self._store.events.emit(self.turn.thread_id, name, payload, self.turn.id, item.id if item else None)

    def save(self) -> None:
        self._store.threads.put_turn(self.turn)

    def headline(self, text: str) -> str:
        return headline(self.secrets.masked(text))

    def start(self, kind: ItemKind, summary: str = "", status: Status = "in_progress", **metadata: Any) -> Item:
        item = Item(
            id=new_id("item"),
            turn_id=self.turn.id,
            kind=kind,
            status=status,
            summary=self.headline(summary),
            detail=summary if status == "queued" else "",
            metadata=metadata,
            started_at=now(),
        )
        self.turn.item_ids.append(item.id)
        with self._store.db.transaction():
            self._store.threads.put_item(item)
            self.emit("item.started", {"item": item} | ({"tool": metadata["tool"]} if "tool" in metadata else {}), item)
        return item

    def stream(self, item: Item, text: str) -> None:
        shown, self._held[item.id] = self.secrets.split(self._held.get(item.id, "") + text)
        if shown:
            self.emit("item.delta", {"delta": shown, "kind": item.kind}, item)

    def end(self, item: Item, detail: str, status: Status = "completed", **metadata: Any) -> None:
        item.detail, item.status, item.ended_at = detail, status, now()
        item.summary = item.summary or self.headline(detail)
        item.metadata = item.metadata | metadata
        with self._store.db.transaction():
            if held := self._held.pop(item.id, ""):
                self.emit("item.delta", {"delta": held, "kind": item.kind}, item)
            self._store.threads.put_item(item)
            self.emit(_EVENTS.get(status, "item.interrupted"), {"item": item}, item)

    def note(self, kind: ItemKind, text: str, **metadata: Any) -> None:
        with self._store.db.transaction():
            self.end(self.start(kind, text, **metadata), text, "failed" if kind == "error" else "completed")

    def warn(self, text: str) -> None:
        self.note("status", text, level="warning")

    def spend(self, usage: Usage, duration_ms: int) -> None:
        self.turn.usage += usage
        with self._store.db.transaction():
            self._store.spending.add(self.turn, usage)
            self.save()
            self.emit("turn.usage", {"usage": usage, "duration_ms": duration_ms})

    def close(self, status: Status, why: Termination, error: str | None = None, category: str | None = None) -> None:
        turn = self.turn
        turn.status, turn.termination_reason, turn.error, turn.error_category = status, why, error, category
        turn.ended_at = now()
        turn.duration_ms = round((turn.ended_at - turn.started_at).total_seconds() * 1000)
        # What is held back at a cut may be most of a key.
        self._held.clear()
        with self._store.db.transaction():
            for item in self._store.threads.items(turn):
                if item.status in UNFINISHED:
                    cut: Status = "failed" if status == "failed" else "interrupted"
                    self.end(item, item.detail, "canceled" if item.status == "queued" else cut)
            if status == "failed" and error:
                self.note("error", error)
            self.save()
            self._store.threads.change(turn.thread_id)
            self.emit("turn.lifecycle", {"status": status})
            self.emit("turn.completed", {"turn": turn})
