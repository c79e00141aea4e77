"""Holding recorded traffic against a policy: what to allow, and what a draft would have refused."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cache
from typing import NamedTuple

import msgspec

from appliance.errors import Invalid, Unavailable
from appliance.policy.draft import Draft
from appliance.policy.egress import INVENTORY, Decision, EgressPolicy, Rule, RuleSet, Subject
from appliance.policy.hosts import WEB_PORTS, Host, Pattern, authority
from appliance.policy.layers import Layers
from appliance.policy.settings import SETTINGS

_DRAFT = "the draft"


class Stated(msgspec.Struct):
    """An organisation's policy, layer by layer."""

    chain: str
    pinned: dict[str, str]
    settings: dict[str, dict[str, str]]
    members: dict[str, str]
    rules: list[Rule]
    private_destinations: list[str] = []


class Attempt(NamedTuple):
    actor: str
    workspace: str
    workspace_id: str
    host: Host
    port: int
    outcome: str


class Suggestion(NamedTuple):
    pattern: str
    connections: int
    workspaces: list[str]


class Finding(NamedTuple):
    who: str
    workspace: str
    host: str
    connections: int
    was: str
    reason: str


class _Line(msgspec.Struct, gc=False):
    type: str
    time: datetime
    actor: str
    workspace: str | None
    workspace_id: str | None
    outcome: str
    host: str | None = None
    port: int | None = None
    count: int = 1


def attempts(lines: Iterable[bytes], since: datetime) -> Iterator[tuple[Attempt, int]]:
    """Each connection that policy judged, with how often it was made."""
    decode = msgspec.json.Decoder(_Line).decode
    for text in lines:
        if b'"egress.open"' not in text and b'"egress.refuse"' not in text:
            continue
        try:
            line = decode(text)
        except ValueError as error:
            raise Unavailable(f"the record has an unreadable line ({error}); see `appliance audit verify`") from None
        if line.type in ("egress.open", "egress.refuse") and line.time >= since and line.host and line.port:
            who = (line.actor, line.workspace or "", line.workspace_id or "")
            yield Attempt(*who, Host(line.host), line.port, line.outcome), line.count


def _judged(stated: Stated, recorded: Iterable[tuple[Attempt, int]]) -> Iterator[tuple[Attempt, int, Decision]]:
    """Each different attempt, with its count and what the policy now says of it."""
    totals: Counter[Attempt] = Counter()
    for attempt, count in recorded:
        totals[attempt] += count
    policy, now = EgressPolicy(RuleSet(stated.rules, {}, stated.private_destinations)), time.time()

    @cache
    def mode(member_id: str) -> str:
        member = stated.settings.get(member_id, {}) if member_id else {}
        return Layers(stated.pinned, stated.settings[""], member).effective("egress.mode").value

    for attempt, count in totals.items():
        member_id = stated.members.get(attempt.actor, "")
        subject = Subject(workspace_id=attempt.workspace_id, member_id=member_id, mode=mode(member_id))
        yield attempt, count, policy.decide(subject, attempt.host, attempt.port, now)


def suggest(stated: Stated, recorded: Iterable[tuple[Attempt, int]]) -> list[Suggestion]:
    """Exact hosts only: a wildcard would allow names that nobody was seen to need."""
    connections: Counter[str] = Counter()
    workspaces: dict[str, set[str]] = {}
    for attempt, count, decision in _judged(stated, (found for found in recorded if found[0].outcome == "observe")):
        if decision.askable or decision.outcome == "observe":
            pattern = str(Pattern(attempt.host, None if attempt.port in WEB_PORTS else attempt.port))
            connections[pattern] += count
            workspaces.setdefault(pattern, set()).add(attempt.workspace)
    return [Suggestion(pattern, count, sorted(workspaces[pattern])) for pattern, count in connections.most_common()]


def rehearse(stated: Stated, draft: Draft, recorded: Iterable[tuple[Attempt, int]]) -> list[Finding]:
    findings = [
        Finding(
            attempt.actor,
            attempt.workspace,
            authority(attempt.host, attempt.port),
            count,
            attempt.outcome,
            decision.reason,
        )
        for attempt, count, decision in _judged(_amended(stated, draft), recorded)
        if decision.outcome == "deny"
    ]
    return sorted(findings, key=lambda found: (found.was == "deny", found.who, found.workspace, -found.connections))


def _amended(stated: Stated, draft: Draft) -> Stated:
    settings = {"egress.mode": "deny"} | draft.settings
    organisation = stated.settings[""] | settings
    for key, value in draft.settings.items():
        Layers(stated.pinned, organisation).check_within_ceiling(SETTINGS[key], value, for_member=False)
    revoked = set(draft.revoke)
    kept, used = [], set()
    for rule in stated.rules:
        naming = revoked & {Pattern(rule.host), Pattern(rule.host, rule.port)}
        if naming and rule.effect == "allow" and rule.origin != INVENTORY:
            used |= naming
        else:
            kept.append(rule)
    for pattern in revoked - used:
        raise Invalid(
            f"the draft revokes {pattern}, but no rule that can be revoked names it; see `appliance egress list`"
        )
    kept += (Rule(*pattern, "allow", _DRAFT) for pattern in draft.allow)
    kept += (Rule(*pattern, "deny", _DRAFT) for pattern in draft.deny)
    return msgspec.structs.replace(stated, settings=stated.settings | {"": organisation}, rules=kept)
