"""One tool call: through the pipeline, and into the journal."""

from appliance.agent.conversation import ToolUse
from appliance.agent.journal import Journal
from appliance.agent.permissions.occasion import Outcome
from appliance.agent.permissions.pipeline import Pipeline
from appliance.agent.permissions.verdicts import Ground, Refusal
from appliance.agent.records import Item, ItemKind
from appliance.agent.secrets import MASK
from appliance.agent.tools.base import Action, Tool

STREAMED_CHARACTERS = 1 << 16
"""Of a command's output while it runs. Its result holds its start and its end."""
_KINDS: dict[str, ItemKind] = {"write": "file_change", "shell": "command_execution"}


class Call:
    def __init__(self, use: ToolUse, journal: Journal) -> None:
        self._use, self._journal = use, journal
        self._tool = {"id": use.id, "name": use.name, "input": use.input}
        self._item: Item | None = None
        self._streamed = 0
        self.has_effects = False

    async def run(self, pipeline: Pipeline) -> Outcome:
        outcome = await pipeline.call(self._use, self._start, self._show)
        result = outcome.result
        item = self._item or self._journal.start("tool_call", self._use.name, tool=self._tool)
        if result.sandbox_denied or outcome.elevated:
            denial = {"tool_id": self._use.id, "tool_name": self._use.name, "reason": result.sandbox_denied}
            self._journal.emit(
                "sandbox.denied", denial | {"outcome": "elevated" if outcome.elevated else "denied"}, item
            )
        self._journal.end(
            item,
            result.output,
            "failed" if result.failed else "completed",
            decision=outcome.decision,
            layer=outcome.layer,
            rule=outcome.rule,
            exit_code=result.exit_code,
            timed_out=result.timed_out,
        )
        return outcome

    def _start(self, tool: Tool, action: Action) -> None:
        self.has_effects = tool.kind != "read"
        self._item = self._item or self._journal.start(
            _KINDS.get(tool.kind, "tool_call"),
            action.summary,
            tool=self._tool,
            tool_kind=tool.kind,
            paths=action.paths,
            command=action.command,
            diff=action.diff,
        )
        if action.diff and self._journal.secrets.lost_in(action.diff):
            reason = f"{MASK} stands for a key in that file, which this would destroy. Edit only the other lines."
            raise Refusal(Ground("admission", "masked_key", reason))

    def _show(self, text: str) -> None:
        if self._item and self._streamed < STREAMED_CHARACTERS:
            self._streamed += len(text)
            self._journal.stream(self._item, text)
