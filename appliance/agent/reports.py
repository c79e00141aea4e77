"""What `appliance agent exec` prints, made from the Runtime API's events."""

import sys
from datetime import datetime
from typing import Any

from appliance.agent.outlet import ERR, OUT, Outlet
from appliance.agent.records import ITEM_ENDS
from appliance.agent.secrets import encoded
from appliance.text import inert, inert_json

SCHEMA = {"schema": "appliance.exec-stream", "schema_version": 1}
APPROVAL_REQUIRED, TEMPORARY, INTERRUPTED = 3, 75, 130
_TEMPORARY = ("network", "timeout", "server", "rate_limit")


class Report:
    def __init__(self, saved: bool, resume_options: str = "") -> None:
        self.saved, self._resume_options = saved, resume_options
        self.outlet = Outlet()
        self.thread: dict[str, Any] = {}
        self.turn: dict[str, Any] = {}
        self.fail("the run ended before its turn did")

    def fail(self, message: str) -> None:
        if not self.turn.get("ended_at"):
            self.turn = {"status": "failed", "error": message, "termination_reason": "tool_error"}
            self.turn["error_category"] = "setup"

    def cancel(self) -> None:
        self.turn = {"status": "interrupted", "error": None, "termination_reason": "canceled"}

    def take(self, event: dict[str, Any]) -> None:
        name, payload = event["event"], event["payload"]
        item = payload.get("item") or {}
        if name == "thread.started":
            self.thread = payload["thread"]
        elif name == "turn.completed":
            self.turn = payload["turn"]
        elif name == "item.delta" and payload["kind"] == "agent_message":
            self.on_text(payload["delta"])
        elif name in ITEM_ENDS and item["kind"] == "agent_message":
            self.on_message(item)
        elif name == "item.started" and "tool" in payload:
            self.on_call(item)
        elif name in ITEM_ENDS and "tool" in item["metadata"]:
            self.on_result(item)
        elif name in ITEM_ENDS and item["kind"] == "status":
            self.on_warning(item["detail"])
        else:
            self.on_other(name, payload)

    def on_text(self, text: str) -> None: ...

    def on_message(self, item: dict[str, Any]) -> None: ...

    def on_call(self, item: dict[str, Any]) -> None: ...

    def on_result(self, item: dict[str, Any]) -> None: ...

    def on_other(self, name: str, payload: dict[str, Any]) -> None: ...

    def on_warning(self, text: str) -> None:
        self._aside(f"Warning: {text}")

    def finish(self) -> int:
        """Called once, whatever happened. Returns the exit status."""
        if self.turn["error"]:
            self._aside(f"Error: {self.turn['error']}")
        if self.turn["status"] in ("completed", "interrupted"):
            return INTERRUPTED if self.turn["status"] == "interrupted" else 0
        if self.turn["termination_reason"] == "approval_required":
            return APPROVAL_REQUIRED
        return TEMPORARY if self.turn["error_category"] in _TEMPORARY else 1

    def _write(self, data: bytes) -> None:
        self.outlet.write(OUT, data)

    def _write_json(self, value: object) -> None:
        self._write(inert_json(encoded(value)) + b"\n")

    def _aside(self, text: str) -> None:
        self.outlet.write(ERR, inert(" ".join(text.splitlines())).encode() + b"\n")

    def summary(self) -> dict[str, Any]:
        turn, session = self.turn, self.thread.get("id") if self.saved else None
        same = ("duration_ms", "approval_posture", "sandbox_posture", "status", "termination_reason", "error_category")
        return {
            "provider": turn.get("effective_provider"),
            "model": turn.get("effective_model"),
            **turn.get("usage", {"input_tokens": 0, "output_tokens": 0}),
            **{name: turn.get(name) for name in (*same, "error")},
            "session_id": session,
            "resume_command": session and f"appliance agent exec {self._resume_options}--resume {session}",
            "workspace": self.thread.get("workspace"),
        }


class Text(Report):
    """The model's words go to standard output, and all else to standard error."""

    _shown = False

    def on_text(self, text: str) -> None:
        if sys.stdout.isatty():
            self._shown = True
            self._write("".join(c if c in "\n\t" else inert(c) for c in text).encode())

    def on_message(self, item: dict[str, Any]) -> None:
        # A file or a pipe gets no reply that failed, since another may take its place.
        text = "" if self._shown else item["detail"] if item["status"] != "failed" else None
        if text is not None:
            self._write(text.encode() + b"\n" * (not item["detail"].endswith("\n")))

    def on_call(self, item: dict[str, Any]) -> None:
        self._aside(f"[{item['metadata']['tool']['name']}] {item['summary']}")

    def on_result(self, item: dict[str, Any]) -> None:
        if item["metadata"].get("decision", "ran") != "ran":
            self._aside(f"  {item['detail']}")

    def finish(self) -> int:
        status, facts = super().finish(), self.summary()
        if facts["input_tokens"] and (self.saved or sys.stderr.isatty()):
            self._aside(
                "Tokens: {input_tokens:,} in ({cached_tokens:,} cached), {output_tokens:,} out".format_map(facts)
            )
        if facts["resume_command"]:
            self._aside(f"To go on: {facts['resume_command']} PROMPT")
        return status


class Summary(Report):
    def __init__(self, saved: bool, resume_options: str = "") -> None:
        super().__init__(saved, resume_options)
        self._output: list[str] = []
        self._tools: list[dict[str, Any]] = []

    def on_message(self, item: dict[str, Any]) -> None:
        if item["status"] != "failed":
            self._output.append(item["detail"])

    def on_result(self, item: dict[str, Any]) -> None:
        self._tools.append(_result(item))

    def finish(self) -> int:
        status = super().finish()
        self._write_json(
            self.summary() | {"success": not status, "output": "\n\n".join(self._output), "tools": self._tools}
        )
        return status


class Stream(Report):
    _calls = 0

    def _line(self, kind: str, **fields: Any) -> None:
        self._write_json({"type": kind} | SCHEMA | fields)

    def on_text(self, text: str) -> None:
        self._line("content", content=text)

    def on_message(self, item: dict[str, Any]) -> None:
        if item["status"] == "failed":
            self._line("content_discarded", content=item["detail"])

    def on_call(self, item: dict[str, Any]) -> None:
        self._line("tool_use", **item["metadata"]["tool"], started_at=item["started_at"])

    def on_result(self, item: dict[str, Any]) -> None:
        self._line("tool_result", **_result(item))

    def on_warning(self, text: str) -> None:
        super().on_warning(text)
        self._line("error", error=text, recoverable=True)

    def on_other(self, name: str, payload: dict[str, Any]) -> None:
        if name == "sandbox.denied":
            self._line("sandbox_denied", **payload)
        elif name == "turn.usage":
            self._calls += 1
            self._line("turn_usage", turn=self._calls, **payload["usage"], duration_ms=payload["duration_ms"])

    def finish(self) -> int:
        status, facts = super().finish(), self.summary()
        if facts["error"]:
            self._line("error", error=facts["error"], recoverable=False)
        if facts["session_id"]:
            self._line("session_capture", content=facts["session_id"])
        self._line("metadata", meta=facts)
        self._line("done")
        return status


def _result(item: dict[str, Any]) -> dict[str, Any]:
    facts = item["metadata"]
    took = datetime.fromisoformat(item["ended_at"]) - datetime.fromisoformat(item["started_at"])
    if facts.get("decision", "ran") != "ran" or facts.get("tool_kind") == "read":
        effects = "none"
    else:
        effects = "applied" if item["status"] == "completed" else "unknown"
    return {
        "id": facts["tool"]["id"],
        "name": facts["tool"]["name"],
        "output": item["detail"],
        "status": "success" if item["status"] == "completed" else "error",
        "started_at": item["started_at"],
        "completed_at": item["ended_at"],
        "duration_ms": round(took.total_seconds() * 1000),
        "side_effect_status": effects,
        **{name: facts.get(name) for name in ("decision", "layer", "rule")},
    }
