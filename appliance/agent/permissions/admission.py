"""Layer 2: which tools may be called at all, and whether a call's input makes sense."""

import asyncio
from collections.abc import Iterable
from typing import Any, cast

from appliance.agent.conversation import ToolUse
from appliance.agent.executor import Executor
from appliance.agent.permissions.configuration import Effective
from appliance.agent.permissions.globs import real
from appliance.agent.permissions.shell import files
from appliance.agent.permissions.verdicts import Call, Ground, Refusal, is_named
from appliance.agent.records import Settings
from appliance.agent.tools.base import Tool
from appliance.errors import ApplianceError, Forbidden

_MOST_FOLLOWED = 64


def exclusion(tool: Tool, settings: Settings, effective: Effective) -> Ground | None:
    if any(is_named(tool, name) for name in settings.disallowed_tools):
        return Ground("admission", "disallowed_tools", "This tool is disallowed here. Do without it.")
    if settings.allowed_tools is not None and not any(is_named(tool, name) for name in settings.allowed_tools):
        return Ground("admission", "allowed_tools", "This tool is not among those allowed here. Do without it.")
    if tool.kind == "read":
        return None
    if settings.mode == "plan":
        return Ground("admission", "plan", "Plan mode only reads. Give the plan; the user can then leave plan mode.")
    if effective.fault:
        return Ground("configuration", "malformed", effective.fault)
    if tool.kind == "write" and effective.sandbox_mode == "read-only":
        return Ground("admission", "read-only", "The sandbox is read-only. Writing needs sandbox_mode workspace-write.")
    if tool.kind == "shell" and not effective.allow_shell:
        reason = "The shell is off. It needs allow_shell in the thread, and no configuration that turns it off."
        return Ground("admission", "allow_shell", reason)
    return None


class Unfit(Refusal):
    """Input that the tool cannot act on. Its reason may tell of what is in the files that were `read`."""

    def __init__(self, error: ApplianceError, read: list[str]) -> None:
        super().__init__(Ground("admission", "path" if isinstance(error, Forbidden) else "input", str(error)))
        self.read = tuple(read)


class _Watched:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self.seen: list[str] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._executor, name)

    async def read(self, path: str, most: int) -> bytes | None:
        self.seen.append(path)
        return await self._executor.read(path, most)


async def prepare(use: ToolUse, tool: Tool, executor: Executor) -> Call:
    if use.malformed:
        raise Refusal(Ground("admission", "input", f"The arguments cannot be read: {use.malformed}. Send them again."))
    watched = _Watched(executor)
    try:
        action = await tool.prepare(use.input, cast(Executor, watched))
    except ApplianceError as error:
        raise Unfit(error, watched.seen) from None
    if tool.kind != "shell":
        return Call(use, tool, action, reads=action.paths, writes=action.paths if tool.kind == "write" else ())
    from appliance.agent.permissions.shell.syntax import parse

    script = await asyncio.to_thread(parse, action.command or "")
    reads, writes = (files.inside(script, words, executor.root) for words in files.named(script))
    return Call(use, tool, action, script, reads, writes)


async def with_links(executor: Executor, paths: Iterable[str]) -> tuple[str, ...]:
    named = tuple(paths)
    found = await asyncio.gather(*(real(executor, path) for path in named[:_MOST_FOLLOWED]))
    return tuple(dict.fromkeys([*named, *filter(None, found)]))
