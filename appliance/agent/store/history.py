"""What was said in each thread, and the part of it that a model is still given."""

import msgspec

from appliance.agent.conversation import Message, Text, ToolResult
from appliance.agent.store.database import Database
from appliance.providers.usage import estimate

_message = msgspec.json.Decoder(Message).decode
_NO_RESULT = "The turn ended before this call's result was known. Check what it did before you repeat it."


class History:
    def __init__(self, db: Database) -> None:
        self._db = db

    def whole(self, thread_id: str) -> list[Message]:
        rows = self._db.rows("SELECT body FROM messages WHERE thread_id = ? ORDER BY n", thread_id)
        return [_message(body) for (body,) in rows]

    def has_tool_use(self, thread_id: str) -> bool:
        query = "SELECT 1 FROM messages WHERE thread_id = ? AND instr(body, ?) LIMIT 1"
        return bool(self._db.value(query, thread_id, b'"type":"tool_use"'))

    def count(self, thread_id: str) -> int:
        return int(self._db.value("SELECT count(*) FROM messages WHERE thread_id = ?", thread_id))

    def copy(self, source_id: str, thread_id: str) -> None:
        self._db.rows(
            "INSERT INTO messages (thread_id, summary, tokens, body)"
            " SELECT ?, summary, tokens, body FROM messages WHERE thread_id = ? ORDER BY n",
            *(thread_id, source_id),
        )

    def context(self, thread_id: str) -> "Context":
        return Context(self._db, thread_id)


class Context:
    """The messages since the last summary, in the form that providers demand: in turns, with every call answered."""

    def __init__(self, db: Database, thread_id: str) -> None:
        self._db, self._thread_id = db, thread_id
        self.messages: list[Message] = []
        self.tokens = 0
        start = db.value("SELECT coalesce(max(n), 0) FROM messages WHERE thread_id = ? AND summary", thread_id)
        query = "SELECT tokens, body FROM messages WHERE thread_id = ? AND n >= ? ORDER BY n"
        for tokens, body in db.rows(query, thread_id, start):
            self._take(body, tokens)
        self._answer_open_calls()

    def add(self, message: Message, tokens: int = 0, summary: bool = False) -> None:
        body = self._db.secrets.masked_json(message)
        self._db.rows("INSERT INTO messages VALUES (NULL, ?, ?, ?, ?)", self._thread_id, summary, tokens, body)
        if summary:
            self.messages, self.tokens = [], 0
        self._take(body, tokens)

    def say(self, text: str) -> None:
        self.add(Message("user", [Text(text)]))

    def _take(self, body: bytes, tokens: int) -> None:
        message = _message(body)
        self.tokens = tokens or self.tokens + estimate(len(body))
        if self.messages and self.messages[-1].role == message.role:
            self.messages[-1].content.extend(message.content)
        elif message.content:
            self.messages.append(message)

    def _answer_open_calls(self) -> None:
        open_calls: list[str] = []
        for message in self.messages[-2:]:
            answered = {block.tool_use_id for block in message.content if isinstance(block, ToolResult)}
            open_calls = [each for each in open_calls if each not in answered] + [use.id for use in message.tool_uses]
        if open_calls:
            self.add(Message("user", [ToolResult(each, _NO_RESULT, is_error=True) for each in open_calls]))
