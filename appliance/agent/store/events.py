"""A thread's events. Followers read only what is stored, so a replay and a live stream cannot differ."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from appliance.agent.records import now
from appliance.agent.store.database import Database

SCHEMA_VERSION = 1
_BATCH = 500
_BATCH_BYTES = 1 << 20
_POLL_SECONDS = 0.5
"""Another process cannot wake a follower."""

Listener = Callable[[str, str, dict[str, Any]], None]
"""Given the thread's id, the event's name and its payload, which is not masked. It must not raise or wait."""


class Stored(NamedTuple):
    seq: int
    name: str
    data: bytes
    """The whole event, as JSON on one line."""


class Events:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._followers: dict[str, set[asyncio.Event]] = {}
        self.listeners: list[Listener] = []

    def emit(
        self, thread_id: str, name: str, payload: dict[str, Any], turn_id: str | None = None, item_id: str | None = None
    ) -> None:
        time = now()
        event = {"schema_version": SCHEMA_VERSION, "event": name, "kind": name, "thread_id": thread_id}
        body = event | {"turn_id": turn_id, "item_id": item_id, "timestamp": time, "created_at": time}
        self._db.rows(
            "INSERT INTO events (thread_id, previous_seq, name, item_id, body)"
            " VALUES (?1, (SELECT coalesce(max(seq), 0) FROM events WHERE thread_id = ?1), ?2, ?3, ?4)",
            *(thread_id, name, item_id, self._db.secrets.masked_json(body | {"payload": payload})),
        )
        for follower in self._followers.get(thread_id, ()):
            follower.set()
        for listener in self.listeners:
            listener(thread_id, name, payload)

    def latest(self, thread_id: str) -> int:
        return int(self._db.value("SELECT coalesce(max(seq), 0) FROM events WHERE thread_id = ?", thread_id))

    def before_last(self, thread_id: str, count: int) -> int:
        """The `seq` after which only that many come."""
        query = "SELECT seq FROM events WHERE thread_id = ? ORDER BY seq DESC LIMIT 1 OFFSET ?"
        return self._db.value(query, thread_id, count) or 0

    def text_so_far(self, thread_id: str, item_id: str, after: int) -> str:
        query = "SELECT body FROM events WHERE thread_id = ? AND seq > ? AND item_id = ? AND name = 'item.delta'"
        rows = self._db.rows(f"{query} ORDER BY seq", thread_id, after, item_id)
        return "".join(msgspec.json.decode(body)["payload"]["delta"] for (body,) in rows)

    def after(self, thread_id: str, seq: int) -> list[Stored]:
        query = "SELECT seq, previous_seq, name, body FROM events WHERE thread_id = ? AND seq > ? ORDER BY seq LIMIT ?"
        batch, size = [], 0
        for own, previous, name, body in self._db.each(query, thread_id, seq, _BATCH):
            batch.append(Stored(own, name, b'{"seq":%d,"previous_seq":%d,%s' % (own, previous, body[1:])))
            if (size := size + len(body)) > _BATCH_BYTES:
                break
        return batch

    async def follow(self, thread_id: str, seq: int) -> AsyncGenerator[list[Stored]]:
        """Until the thread is deleted. An empty batch comes twice a second while nothing happens."""
        woken = asyncio.Event()
        self._followers.setdefault(thread_id, set()).add(woken)
        try:
            while True:
                woken.clear()
                if batch := self.after(thread_id, seq):
                    seq = batch[-1].seq
                    yield batch
                    await asyncio.sleep(0)
                    continue
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await woken.wait()
                if not woken.is_set():
                    if not self.latest(thread_id):
                        return
                    yield []
        finally:
            self._followers[thread_id].discard(woken)
            if not self._followers[thread_id]:
                del self._followers[thread_id]
