"""Layer 3: the user's commands, and a trusted project's, that run around calls and turns."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from appliance.agent.executor import Command, Confinement, Finished
from appliance.agent.permissions import schema, trust
from appliance.agent.permissions.configuration import project_file
from appliance.agent.permissions.occasion import Occasion
from appliance.agent.permissions.verdicts import Call, Ground, Refusal, is_named
from appliance.agent.tools.base import Tool
from appliance.audit.events.agent import AgentEnvironment
from appliance.errors import ApplianceError, Forbidden

_LONGEST_VARIABLE = 120_000  # Linux starts no program with one of 128 kB.
_LONGEST_ANSWER = 4 << 20
_BLOCKS = 2
# The executor leaves out a variable that holds a key, and a hook must not pass a call that it has not seen.
_SHOWN = f'[ -n "$APPLIANCE_TOOL_ARGS" ] || {{ echo "The input holds a key. Leave it out." >&2; exit {_BLOCKS}; }}; '
_UNCONFINED = Confinement("danger-full-access")
_background: set[asyncio.Task[None]] = set()


class _Entry(Struct, frozen=True):
    hook: schema.Hook
    name: str
    from_project: bool


class Said(Struct):
    """What the hooks made of a call that none denied."""

    input: dict[str, Any]
    holds: list[Ground] = []
    context: list[str] = []


class _Blocked(Exception):
    pass


def last_words() -> list[asyncio.Task[None]]:
    """The background hooks that an agent which ends with its turn would otherwise never let run."""
    return [task for task in _background if task.get_name() in ("turn_end", "on_error")]


async def _trusted(occasion: Occasion) -> list[schema.Hook]:
    if occasion.home is None:
        return []
    try:
        found = trust.ProjectHooks(Path(occasion.executor.root), await project_file(occasion, "hooks.toml") or b"")
        if not (hooks := found.hooks()) or found.is_trusted(occasion.home):
            return hooks
        occasion.warn(f"the hooks in {trust.FILE} do not run until you trust them: appliance agent trust")
    except ApplianceError as error:
        occasion.warn(f"the hooks in {trust.FILE} do not run: {error}")
    return []


def _holds(condition: schema.Condition, tool: Tool | None, facts: dict[str, Any]) -> bool:
    match condition:
        case schema.ToolNamed(name):
            return tool is not None and is_named(tool, name)
        case schema.ToolOfCategory(category):
            return tool is not None and tool.kind == category
        case schema.InMode(mode):
            return bool(facts["mode"] == mode)
        case schema.ExitedWith(code):
            return facts.get("exit_code") == code
        case schema.AllOf(conditions):
            return all(_holds(each, tool, facts) for each in conditions)
        case schema.AnyOf(conditions):
            return any(_holds(each, tool, facts) for each in conditions)
    return True


def _variable(value: object) -> bytes:
    text = value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
    return text.replace("\0", "").encode(errors="replace")


def _reply(output: str) -> dict[str, Any]:
    """The JSON object that a hook printed, alone or after other lines."""
    start = re.search(r"^[ \t\ufeff]*(?=\{)", output, re.MULTILINE)
    try:
        return dict(json.loads(output[start.end() :])) if start else {}
    except (ValueError, RecursionError):
        # It meant to say something, and that may have been no.
        raise _Blocked("Its answer is not valid JSON. The user must mend the hook.") from None


class Hooks:
    def __init__(
        self, occasion: Occasion, entries: list[_Entry], confine: Callable[[], Awaitable[Confinement]]
    ) -> None:
        self._occasion, self._entries, self._confine = occasion, entries, confine
        self._facts = {
            "workspace": occasion.executor.root,
            "mode": occasion.settings.mode,
            "thread_id": occasion.thread_id,
            "turn_id": occasion.turn_id,
        }

    @classmethod
    async def open(cls, occasion: Occasion, confine: Callable[[], Awaitable[Confinement]]) -> "Hooks":
        sources = (("config.toml", occasion.config.hooks.hooks), (trust.FILE, await _trusted(occasion)))
        entries = [
            _Entry(hook, hook.name or f"{file} hook {number}", file == trust.FILE)
            for file, hooks in sources
            for number, hook in enumerate(hooks, 1)
        ]
        return cls(occasion, entries, confine)

    async def before(self, call: Call) -> Said:
        said = Said(call.use.input)
        for entry in self._matching("tool_call_before", call.tool, {}):
            try:
                if len(_variable(said.input)) > _LONGEST_VARIABLE:
                    raise _Blocked("The input is too long for the hook to be shown. Send it in parts under 120 kB.")
                reply = _reply(await self._output(entry, _facts_of(call) | {"tool_args": said.input}))
                decision, reason = str(reply.get("decision") or "allow").casefold(), str(reply.get("reason") or "")
                if decision not in ("allow", "ask"):
                    raise _Blocked(reason or "A hook denies this call. Do it another way, or ask the user.")
                if not isinstance(rewritten := reply.get("updatedInput"), dict | None):
                    raise _Blocked("Its updatedInput is not an object. The user must mend the hook.")
            except _Blocked as blocked:
                raise Refusal(Ground("hooks", entry.name, str(blocked))) from None
            said.input = said.input if rewritten is None else rewritten
            if decision == "ask":
                said.holds.append(Ground("hooks", entry.name, reason or "A hook asks about this call."))
            if context := reply.get("additionalContext"):
                said.context.append(str(context))
        return said

    async def submit(self, prompt: str) -> str:
        for entry in self._matching("message_submit", None, {}):
            try:
                text = _reply(await self._output(entry, {"text": prompt})).get("text", prompt)
                if not isinstance(text, str) or (prompt.strip() and not text.strip()):
                    raise _Blocked("It left no text.")
            except _Blocked as blocked:
                raise Forbidden(f"the hook {entry.name} stopped this message: {blocked}") from None
            prompt = text
        return prompt

    async def environment(self, call: Call) -> dict[str, str]:
        occasion = self._occasion
        variables: dict[str, str] = {}
        for entry in self._matching("shell_env", call.tool, {}):
            try:
                output = await self._output(entry, _facts_of(call))
            except _Blocked as blocked:
                raise Refusal(Ground("hooks", entry.name, str(blocked))) from None
            lines = re.findall(r"""^(?:export )?([A-Za-z_]\w*)=(["']?)([^\0\r\n]*)\2\r?$""", output, re.M | re.A)
            if given := {name: value for name, _, value in lines}:
                await occasion.record(
                    AgentEnvironment(
                        chain="", thread=occasion.thread_id, turn=occasion.turn_id, call=call.use.id[:128],
                        hook=entry.name, names=sorted(given),
                    )
                )  # fmt: skip
            variables |= given
        return variables

    async def after(self, call: Call, **facts: Any) -> None:
        await self.observe("tool_call_after", call.tool, _facts_of(call) | facts)

    async def observe(self, event: schema.HookEvent, tool: Tool | None, facts: dict[str, Any]) -> None:
        for entry in self._matching(event, tool, facts):
            if entry.hook.background and event != "session_end":
                _background.add(task := asyncio.create_task(self._watch(entry, facts), name=event))
                task.add_done_callback(_background.discard)
            else:
                await self._watch(entry, facts)

    def has(self, event: schema.HookEvent) -> bool:
        return any(entry.hook.event == event for entry in self._entries)

    def _matching(self, event: schema.HookEvent, tool: Tool | None, facts: dict[str, Any]) -> Iterator[_Entry]:
        for entry in self._entries:
            if entry.hook.event == event and _holds(entry.hook.condition, tool, self._facts | facts):
                yield entry

    async def _watch(self, entry: _Entry, facts: dict[str, Any]) -> None:
        try:
            await self._output(entry, facts)
        except _Blocked as blocked:
            self._occasion.warn(f"the hook {entry.name}, which can only observe, failed: {blocked}")

    async def _output(self, entry: _Entry, facts: dict[str, Any]) -> str:
        try:
            finished = await self._run(entry, self._facts | {"event": entry.hook.event} | facts)
        except (ApplianceError, OSError) as error:
            failure = f"could not start: {error}"
        else:
            if finished.timed_out:
                failure = f"took more than {entry.hook.timeout_secs:g} s"
            elif finished.status == _BLOCKS:
                reason = _reply(finished.stdout).get("reason") or finished.stderr.strip() or finished.stdout.strip()
                raise _Blocked(str(reason)[:2000] or "A hook denies this. Do it another way, or ask the user.")
            elif finished.status:
                failure = f"exited with {finished.status}"
            else:
                return finished.stdout
        if not entry.hook.continue_on_error:
            raise _Blocked(f"The hook {failure}. The user must mend it.")
        self._occasion.warn(f"the hook {entry.name} {failure}, and was passed over")
        return ""

    async def _run(self, entry: _Entry, facts: dict[str, Any]) -> Finished:
        executor, confinement = self._occasion.executor, _UNCONFINED
        # Trust covers the file, not the scripts that it names, which the agent can change.
        if entry.from_project and await executor.sandbox() != "none":
            confinement = await self._confine()
        env = {
            f"APPLIANCE_{name.upper()}": _variable(value)[:_LONGEST_VARIABLE].decode(errors="ignore")
            for name, value in facts.items()
            if value is not None
        }
        stdin = json.dumps(facts, default=str).encode() + b"\n"
        line = _SHOWN * (entry.hook.event == "tool_call_before") + entry.hook.command
        return await executor.run(Command(line, confinement, entry.hook.timeout_secs, env, stdin, kept=_LONGEST_ANSWER))


def _facts_of(call: Call) -> dict[str, Any]:
    return {"tool_name": call.tool.spec.name, "tool_call_id": call.use.id, "tool_args": call.use.input}
