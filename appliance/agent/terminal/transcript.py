"""A turn's events, as they are printed."""

from collections.abc import Mapping
from typing import Any

from rich.padding import Padding
from rich.text import Text

from appliance.agent.records import UNFINISHED, headline
from appliance.agent.terminal.drawing import Source, harmless, output_lines, plain
from appliance.agent.terminal.replies import Reply
from appliance.agent.terminal.screen import Screen
from appliance.text import inert_source

_OUTPUT_LINES, _DIFF_LINES, _SAID_LINES = 8, 60, 20
_KEPT = 4000
_DECISIONS = {"refused": "Refused", "declined": "Declined", "unanswered": "Not answered"}

Record = Mapping[str, Any]


def usage_in_words(usage: Record) -> str:
    return "{input_tokens:,} in ({cached_tokens:,} cached), {output_tokens:,} out".format_map(usage)


def _one_line(text: str) -> str:
    return inert_source(text.replace("\n", " ")).removesuffix("\n")


def _under(text: str, style: str = "dim") -> Padding:
    return Padding(plain(text, style), (0, 0, 0, 2))


class Transcript:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._reply: Reply | None = None
        self._recent = ""
        """The end of a running command's output, or of the model's reasoning."""
        self._queued: dict[str, str] = {}
        self._diff_shown = False
        self._preview: list[str] | None = None

    def arriving(self) -> list[str]:
        if self._preview is None:
            recent = [_under(line[:200]) for line in output_lines(self._recent[-600:])[-5:]]
            queued = [
                plain(f"> {headline(text, 50)} (waits for the next step)", "dim") for text in self._queued.values()
            ]
            self._preview = (self._reply.preview() if self._reply else []) + self._screen.pen.lines(*recent, *queued)
        return self._preview

    def take(self, name: str, payload: Record) -> None:
        if name == "item.delta" and self._reply and payload["kind"] == "agent_message":
            self._reply.add(payload["delta"])
        elif name == "item.delta":
            self._recent = (self._recent + payload["delta"])[-_KEPT:]
        elif name == "item.started":
            self._begin(payload["item"])
        elif name.startswith("item."):
            self._end(payload["item"])
        elif name == "approval.required":
            self._question(payload)
        elif name == "turn.completed":
            self._ending(payload["turn"])
        self._preview = None
        self._screen.app.invalidate()

    def replay(self, item: Record) -> None:
        self._begin(item)
        if self._reply:
            self._reply.add(item["detail"])
        self._end(item)

    def _begin(self, item: Record) -> None:
        if item["kind"] == "agent_message":
            self._reply = Reply(self._screen)
        elif item["status"] == "queued":
            self._queued[item["id"]] = item["detail"]
        elif "tool" in item["metadata"]:
            mark = "$ " if item["metadata"].get("command") else "• "
            self._screen.print(Text.assemble((mark, "blue"), (_one_line(item["summary"]), "bold")), gap=True)
            self._diff_shown = False
        elif item["kind"] == "context_compaction":
            self._screen.print(plain("Summarising the conversation so far…", "dim"), gap=True)

    def _end(self, item: Record) -> None:
        show, kind, text = self._screen.print, item["kind"], item["detail"]
        self._recent = self._recent if kind == "user_message" else ""
        if kind == "agent_message" and self._reply:
            self._reply.finish()
            self._reply = None
            if item["status"] == "failed":
                show(plain("That reply broke off, and was discarded.", "yellow"))
        elif kind == "user_message":
            self._queued.pop(item["id"], None)
            lines = harmless(text).strip().split("\n")
            lines[_SAID_LINES:] = [f"… {len(lines) - _SAID_LINES:,} more lines"] * (len(lines) > _SAID_LINES)
            show(Text.assemble(("> ", "bold blue"), ("\n  ".join(lines), "bold")), gap=True)
            if item["status"] not in ("completed", *UNFINISHED):
                show(_under("Not delivered.", "yellow"))
        elif "tool" in item["metadata"]:
            self._result(item)
        elif kind == "agent_reasoning":
            show(plain(f"Reasoning: {headline(text, 300)}", "dim italic"), gap=True)
        elif kind == "context_compaction" and item["status"] == "completed":
            show(_under("From about {tokens_before:,} tokens to {tokens_after:,}.".format_map(item["metadata"])))
        elif kind in ("status", "error"):
            show(plain(f"Error: {text}", "red") if kind == "error" else plain(f"Warning: {text}", "yellow"), gap=True)

    def _result(self, item: Record) -> None:
        show, facts, failed = self._screen.print, item["metadata"], item["status"] != "completed"
        if refusal := _DECISIONS.get(facts.get("decision")):
            why = "" if facts["decision"] == "declined" else f": {item['detail']} ({facts['layer']}, {facts['rule']})"
            show(_under(f"{refusal}{why}", "yellow"))
        elif facts.get("diff") and not failed:
            lines = [] if self._diff_shown else facts["diff"].removesuffix("\n").split("\n")
            if lines:
                show(Source("\n".join(lines[:_DIFF_LINES]), diff=True))
            if len(lines) > _DIFF_LINES:
                show(_under(f"… {len(lines) - _DIFF_LINES:,} more lines"))
        elif failed or facts.get("tool_kind") != "read":
            lines = output_lines(item["detail"])
            if len(lines) > _OUTPUT_LINES:
                show(_under(f"… {len(lines) - _OUTPUT_LINES:,} earlier lines"))
            show(*(_under(line[:400], "red" if failed else "dim") for line in lines[-_OUTPUT_LINES:]))

    def _question(self, approval: Record) -> None:
        show, diff, command = self._screen.print, approval["diff"], approval["command"]
        if self._recent:
            show(*(_under(line[:400]) for line in output_lines(self._recent)[-_OUTPUT_LINES:]))
        self._recent, self._diff_shown = "", bool(diff)
        title = "Run this command?" if command else "Make this change?" if diff else "Allow this call?"
        title = "Run this again outside the sandbox?" if approval["kind"] == "elevation" else title
        subject = diff or command or "\n".join(f"{name}: {value!r}" for name, value in approval["input"].items())
        show(plain(title, "bold yellow"), gap=True)
        self._screen.print_lines(rows := self._screen.pen.lines(Source(subject, diff=bool(diff))))
        facts = {"Why": approval["description"], "Rule": "{rule} ({layer})".format_map(approval)}
        if approval["remember"]:
            facts["Remember"] = f"allows {approval['remember']}"
        if len(rows) > 12:
            facts["Length"] = f"{len(rows):,} rows, all shown above"
        show(*(Text.assemble((f"  {name}: ", "dim"), _one_line(fact)) for name, fact in facts.items()))

    def _ending(self, turn: Record) -> None:
        facts = [f"{turn['duration_ms'] / 1000:.1f} s"]
        facts += [usage_in_words(turn["usage"])] * bool(turn["usage"]["input_tokens"])
        stopped = ("Interrupted · " if turn["status"] == "interrupted" else "", "yellow")
        self._screen.print(Text.assemble(stopped, (" · ".join(facts), "dim")), gap=True)
        if turn["mode"] == "plan" and turn["status"] == "completed":
            self._screen.print(plain("/go carries out the plan. Or say what to change in it.", "cyan"))
