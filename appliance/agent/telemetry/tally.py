"""Counting what one process does. Of the events that it hears, it keeps only numbers and the schema's own words."""

import time
from bisect import bisect
from collections import Counter
from traceback import walk_tb
from typing import Any, cast, get_args

import msgspec

from appliance.agent.records import ITEM_ENDS, Item, Turn
from appliance.agent.telemetry import schema

_EVENTS = {
    "turn.steered": "steers",
    "thread.forked": "forks",
    "approval.required": "approval_modal_shown",
    "sandbox.denied": "sandbox_denied",
}
_FAILURES = {
    "auth": "auth_failed",
    **dict.fromkeys(("request", "context", "rate_limit"), "provider_http_4xx"),
    "server": "provider_http_5xx",
    **dict.fromkeys(("network", "timeout"), "network_error"),
}
_PACKAGE = "appliance.agent."


def _bucket(names: tuple[Any, ...], bounds: tuple[float, ...], seconds: float) -> Any:
    return names[bisect(bounds, seconds)]


class Tally:
    def __init__(self, surface: schema.Surface) -> None:
        self.surface = surface
        self.last_turn_failed = False
        self._began, self._cold_start = time.monotonic(), time.process_time()
        self._counts = Counter[str | None]()
        self._providers: set[str] = set()
        self._sites: set[schema.Site] = set()
        self._source: schema.Source = "unknown"
        self._made_here: dict[str, schema.Source] = {}
        self._asked: set[tuple[str, str]] = set()

    def hear(self, thread_id: str, name: str, payload: dict[str, Any]) -> None:
        self._counts[_EVENTS.get(name)] += 1
        if self._source == "unknown":
            self._find_source(thread_id, name)
        if name == "approval.required":
            self._asked.add((thread_id, payload["tool_id"]))
        elif name == "turn.completed":
            self._count_turn(payload["turn"])
        elif name in ITEM_ENDS:
            self._count_item(thread_id, payload["item"])

    def _find_source(self, thread_id: str, name: str) -> None:
        """Where the first turn's thread came from."""
        if name == "thread.started":
            self._made_here[thread_id] = "interactive" if self.surface in ("tui", "web", "serve") else "api"
        elif name == "thread.forked":
            self._made_here[thread_id] = "fork"
        elif name == "turn.started":
            self._source = self._made_here.get(thread_id, "resume")

    def _count_turn(self, turn: Turn) -> None:
        counts, self.last_turn_failed = self._counts, turn.status == "failed"
        counts["turns"] += 1
        counts["plan_turns"] += turn.mode == "plan"
        counts["interrupts"] += turn.status == "interrupted"
        counts[failure := _FAILURES.get(turn.error_category or "")] += 1
        counts[_bucket(schema.TurnWall.__struct_encode_fields__, (5, 30, 120), (turn.duration_ms or 0) / 1000)] += 1
        if turn.usage.input_tokens or failure:
            known = turn.effective_provider in get_args(schema.Provider)
            self._providers.add(turn.effective_provider if known else "custom")

    def _count_item(self, thread_id: str, item: Item) -> None:
        counts, facts = self._counts, item.metadata
        counts["compactions"] += (item.kind, item.status) == ("context_compaction", "completed")
        if facts.get("level") == "retry":
            counts[_FAILURES.get(facts["category"])] += 1
        if "tool" in facts:
            asked = (call := (thread_id, facts["tool"]["id"])) in self._asked
            self._asked.discard(call)
            ran, kind = facts.get("decision") == "ran", facts.get("tool_kind")
            counts["tool_calls"] += 1
            counts["mcp_tool_calls"] += kind == "external"
            counts["approval_auto_allowed"] += ran and not asked and kind != "read"
            counts["tool_denied_by_policy"] += facts.get("decision") == "refused"
            counts["tool_timeout"] += bool(facts.get("timed_out"))

    def fault(self, error: BaseException) -> None:
        """Keeps the innermost part of the agent that it passed through, and nothing that it says."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        modules = [str(frame.f_globals.get("__name__")) for frame, _ in walk_tb(error.__traceback__)]
        part = next((each.split(".")[2] for each in reversed(modules) if each.startswith(_PACKAGE)), "")
        self._sites.add(cast(schema.Site, part if part in get_args(schema.Site) else "other"))

    def _counted(self, kind: type[schema.Closed]) -> Any:
        counts = {name: min(self._counts[name], schema.MOST_COUNTED) for name in kind.__struct_encode_fields__}
        return msgspec.convert(counts, kind)

    def events(self, ending: schema.Exit) -> list[schema.Event]:
        end = schema.SessionEnd(
            duration_bucket=_bucket(get_args(schema.Duration), (60, 600, 3600), time.monotonic() - self._began),
            exit_class=ending,
            cold_start_bucket=_bucket(get_args(schema.ColdStart), (0.25, 1, 3), self._cold_start),
            providers=[each for each in get_args(schema.Provider) if each in self._providers],
            counters=self._counted(schema.Counters),
            errors=self._counted(schema.Errors),
            turn_wall=self._counted(schema.TurnWall),
        )
        return [schema.SessionStart(self._source), *map(schema.Panic, sorted(self._sites)), end]
