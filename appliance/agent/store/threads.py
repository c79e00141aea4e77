"""Threads, with their turns and items."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

from appliance.agent.records import UNFINISHED, Item, Thread, Turn, new_id, now
from appliance.agent.store.database import Database
from appliance.agent.store.events import Events
from appliance.errors import Conflict, NotFound

_thread, _turn, _item = (
    msgspec.json.Decoder(Thread).decode,
    msgspec.json.Decoder(Turn).decode,
    msgspec.json.Decoder(Item).decode,
)


class Threads:
    def __init__(self, db: Database, events: Events) -> None:
        self._db, self._events = db, events

    def put(self, thread: Thread) -> Thread:
        """Returns it as stored."""
        body = self._db.secrets.masked_json(thread)
        self._db.rows(
            "INSERT INTO threads VALUES (?1, ?2, ?3, ?4, ?5)"
            " ON CONFLICT DO UPDATE SET workspace = ?2, archived = ?3, updated = ?4, body = ?5",
            *(thread.id, thread.workspace, thread.archived, thread.updated_at.timestamp(), body),
        )
        return _thread(body)

    def get(self, thread_id: str) -> Thread:
        if body := self._db.value("SELECT body FROM threads WHERE id = ?", thread_id):
            return _thread(body)
        raise NotFound(f"there is no thread {self._db.secrets.masked(thread_id)[:80]!r}")

    def change(self, thread_id: str, **changes: Any) -> Thread:
        with self._db.transaction():
            return self.put(msgspec.structs.replace(self.get(thread_id), updated_at=now(), **changes))

    def starting_with(self, prefix: str) -> Thread:
        query = "SELECT id FROM threads WHERE substr(id, 1, length(?1)) = ?1 LIMIT 2"
        found = self._db.rows(query, prefix.strip().lower())
        if len(found) > 1:
            raise Conflict(f"several threads start with {prefix!r}; give more of the id")
        return self.get(found[0][0] if found else prefix)

    def newest_first(self, archived: bool | None = False, workspace: str | None = None) -> Iterator[Thread]:
        """None matches any."""
        query = "SELECT body FROM threads WHERE archived = coalesce(?, archived) AND workspace = coalesce(?, workspace)"
        return (_thread(body) for (body,) in self._db.each(f"{query} ORDER BY updated DESC", archived, workspace))

    def listed(self, limit: int, archived: bool | None = False, workspace: str | None = None) -> list[Thread]:
        return list(islice(self.newest_first(archived, workspace), limit))

    def put_turn(self, turn: Turn) -> None:
        self._db.rows(
            "INSERT INTO turns VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET open = ?3, body = ?4",
            *(turn.id, turn.thread_id, turn.status in UNFINISHED, self._db.secrets.masked_json(turn)),
        )

    def turn(self, thread_id: str, turn_id: str) -> Turn:
        if body := self._db.value("SELECT body FROM turns WHERE id = ? AND thread_id = ?", turn_id, thread_id):
            return self._with_items(_turn(body))
        raise NotFound(f"the thread has no turn {self._db.secrets.masked(turn_id)[:80]!r}")

    def turns(self, thread_id: str) -> list[Turn]:
        rows = self._db.rows("SELECT body FROM turns WHERE thread_id = ? ORDER BY rowid", thread_id)
        return [self._with_items(_turn(body)) for (body,) in rows]

    def open_turns(self, thread_id: str | None = None) -> list[Turn]:
        rows = self._db.rows("SELECT body FROM turns WHERE open AND thread_id = coalesce(?, thread_id)", thread_id)
        return [self._with_items(_turn(body)) for (body,) in rows]

    def copy_turns(self, source_id: str, thread_id: str) -> str | None:
        """Those that have ended, under new ids. Returns the last one's."""
        last = None
        for turn in self.turns(source_id):
            if turn.status not in UNFINISHED:
                last = new_id("turn")
                self.put_turn(msgspec.structs.replace(turn, id=last, thread_id=thread_id, item_ids=[], after_seq=0))
                for item in self.items(turn):
                    self.put_item(msgspec.structs.replace(item, id=new_id("item"), turn_id=last))
        return last

    def _with_items(self, turn: Turn) -> Turn:
        rows = self._db.rows("SELECT id FROM items WHERE turn_id = ? ORDER BY rowid", turn.id)
        turn.item_ids = [item_id for (item_id,) in rows]
        return turn

    def put_item(self, item: Item) -> None:
        self._db.rows(
            "INSERT INTO items VALUES (?1, ?2, (SELECT coalesce(max(seq), 0) FROM events), ?3)"
            " ON CONFLICT DO UPDATE SET body = ?3",
            *(item.id, item.turn_id, self._db.secrets.masked_json(item)),
        )

    def items(self, turn: Turn) -> list[Item]:
        items = []
        for after, body in self._db.rows("SELECT after_seq, body FROM items WHERE turn_id = ? ORDER BY rowid", turn.id):
            items.append(item := _item(body))
            if item.status == "in_progress":
                item.detail += self._events.text_so_far(turn.thread_id, item.id, after)
        return items
