"""Layer 8: what a person is asked, what is remembered, and the record of it."""

import hashlib
import json
from typing import Any, Literal

from appliance.agent.conversation import ToolUse
from appliance.agent.permissions.occasion import Occasion
from appliance.agent.permissions.verdicts import Call, Ground, Refusal
from appliance.agent.records import Answer, Question
from appliance.audit.events.agent import AgentApproval, AgentElevation

MOST_PATHS_RECORDED = 100


def about(occasion: Occasion, use: ToolUse, tool: str, ground: Ground) -> dict[str, Any]:
    """The fields that the events of a call share."""
    where = {"chain": "", "thread": occasion.thread_id, "turn": occasion.turn_id, "call": use.id[:128]}
    return where | {"tool": tool, "layer": ground.layer, "rule": ground.rule}


def _subject(call: Call) -> tuple[object, str]:
    """What a grant covers, and the same in words."""
    name = call.tool.spec.name
    if call.script is not None:
        return call.action.command, "this exact command"
    if call.action.paths:
        return sorted(call.action.paths), f"{name} on {', '.join(call.action.paths)}"
    return call.use.input, f"{name} with this exact input"


def _question(call: Call, holds: list[Ground], kind: Literal["call", "elevation"]) -> Question:
    return Question(
        tool_id=call.use.id,
        tool_name=call.tool.spec.name,
        kind=kind,
        description=" ".join(hold.reason for hold in holds if hold is holds[0] or hold.layer != "baseline"),
        intent_summary=call.action.summary,
        layer=holds[0].layer,
        rule=holds[0].rule,
        input=call.use.input,
        command=call.action.command,
        diff=call.action.diff,
        remember=f"{_subject(call)[1]}, in this thread" if all(hold.rememberable for hold in holds) else None,
    )


def _actor(answer: Answer) -> dict[str, Any]:
    return {"actor": answer.actor} if answer.actor else {}


class Consent:
    def __init__(self, occasion: Occasion, sandbox_mode: str) -> None:
        self._occasion, self._sandbox_mode = occasion, sandbox_mode
        self._grants = set(occasion.grants)

    def _grant(self, call: Call, hold: Ground) -> str:
        scope = [self._occasion.executor.root, self._sandbox_mode, call.tool.spec.name, _subject(call)[0]]
        return hashlib.sha256(
            json.dumps([scope, hold.layer, hold.rule, hold.reason], sort_keys=True).encode()
        ).hexdigest()

    def remembers(self, call: Call, hold: Ground) -> bool:
        return hold.rememberable and self._grant(call, hold) in self._grants

    async def obtain(self, call: Call, holds: list[Ground]) -> Ground:
        """One question covers all the holds, of which the first is the deciding one."""
        occasion = self._occasion
        if not (holds := [hold for hold in holds if not self.remembers(call, hold)]):
            return Ground("human", "remembered")
        first, question = holds[0], _question(call, holds, "call")
        if occasion.ask is None:
            mend = "Nobody is here to approve it. Do without it, or have the user run this where they can answer."
            raise Refusal(Ground(first.layer, first.rule, f"{question.description} {mend}"), "unanswered")
        answer = await occasion.ask(question)
        allowed = answer.allowed and not answer.timed_out
        remember = allowed and answer.remember and question.remember is not None
        said = "remembered" if remember else "allowed" if allowed else "expired" if answer.timed_out else "declined"
        await occasion.record(
            AgentApproval(
                **about(occasion, call.use, call.tool.spec.name, first),
                **_actor(answer),
                outcome="allow" if allowed else "deny",
                answer=said,
                paths=list(call.action.paths[:MOST_PATHS_RECORDED]),
            )
        )
        if answer.timed_out:
            reason = "Nobody answered the request for approval in time. Ask the user before trying again."
            raise Refusal(Ground(first.layer, first.rule, reason), "unanswered")
        if not allowed:
            reason = "The user declined this call. Do not try it another way; ask what they want."
            raise Refusal(Ground(first.layer, first.rule, reason), "declined")
        for grant in [self._grant(call, hold) for hold in holds if remember]:
            self._grants.add(grant)
            occasion.remember(grant)
        return first

    async def elevation(self, call: Call, offer: str, may_ask: bool) -> bool:
        occasion = self._occasion
        if occasion.may_elevate:
            rule, answer = "allow_sandbox_elevation", Answer(True)
        elif may_ask and occasion.ask:
            rule = "elevation"
            answer = await occasion.ask(_question(call, [Ground("sandbox", rule, offer, False)], "elevation"))
        else:
            rule, answer = "unasked", Answer(False)
        allowed = answer.allowed and not answer.timed_out
        fields = about(occasion, call.use, call.tool.spec.name, Ground("sandbox", rule))
        await occasion.record(AgentElevation(**fields, **_actor(answer), outcome="allow" if allowed else "deny"))
        return allowed
