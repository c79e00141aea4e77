"""Questions that wait for a person."""

import asyncio
from datetime import timedelta

import msgspec

from appliance.agent.journal import Journal
from appliance.agent.records import Answer, Approval, Question, new_id, now
from appliance.agent.secrets import Secrets
from appliance.errors import NotFound


class Approvals:
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._waiting: dict[str, tuple[Approval, asyncio.Future[Answer]]] = {}

    async def ask(self, journal: Journal, seconds: float, question: Question) -> Answer:
        approval_id = new_id("approval")
        approval = Approval(
            **msgspec.structs.asdict(question),
            id=approval_id,
            approval_id=approval_id,
            thread_id=journal.turn.thread_id,
            turn_id=journal.turn.id,
            expires_at=now() + timedelta(seconds=seconds),
        )
        approval = msgspec.json.decode(self._secrets.masked_json(approval), type=Approval)
        decided: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting[approval_id] = approval, decided
        answer, how = Answer(False), {"auto": True}
        try:
            journal.emit("approval.required", msgspec.structs.asdict(approval))
            async with asyncio.timeout(seconds):
                answer, how = await decided, {}
        except TimeoutError:
            answer, how = Answer(False, timed_out=True), {"timeout": True}
            journal.emit("approval.timeout", {"approval_id": approval_id, "timeout_secs": seconds})
        finally:
            del self._waiting[approval_id]
            decision = {"decision": "allow" if answer.allowed else "deny", "remember": answer.remember}
            journal.emit("approval.decided", {"approval_id": approval_id, "actor": answer.actor} | decision | how)
        return answer

    def pending(self, thread_id: str | None = None) -> list[Approval]:
        waiting = (approval for approval, decided in self._waiting.values() if not decided.done())
        return [approval for approval in waiting if thread_id in (None, approval.thread_id)]

    def decide(self, approval_id: str, allowed: bool, remember: bool = False, actor: str = "") -> None:
        approval, decided = self._waiting.get(approval_id, (None, None))
        if not approval or not decided or decided.done():
            raise NotFound("no approval with that id is waiting; it may have been settled")
        decided.set_result(Answer(allowed, allowed and remember and bool(approval.remember), actor))
