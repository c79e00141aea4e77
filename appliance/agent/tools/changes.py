"""Changes to files: shown before they are made, and made all together or not at all."""

import asyncio

from msgspec import Struct

from appliance.agent.executor import Executor
from appliance.agent.sandbox.warden.guard import PROTECTED, is_reserved
from appliance.agent.tools import text
from appliance.agent.tools.base import Action, Conditions, Result
from appliance.agent.tools.inputs import located
from appliance.errors import ApplianceError, Conflict, Forbidden, Invalid


class Change(Struct):
    names: tuple[str, ...]
    before: bytes | None
    after: bytes | None
    """None for a file that is not there."""
    mode: int | None = None

    @property
    def path(self) -> str:
        return self.names[-1]

    @property
    def verb(self) -> str:
        return "Created" if self.before is None else "Deleted" if self.after is None else "Changed"

    @property
    def diff(self) -> str:
        old = "/dev/null" if self.before is None else f"a/{self.path}"
        new = "/dev/null" if self.after is None else f"b/{self.path}"
        mode = "" if self.mode is None else f"new mode {0o100000 | self.mode:o}\n"
        return f"{mode}--- {old}\n+++ {new}\n{text.difference(_shown(self.before), _shown(self.after))}"


def _shown(content: bytes | None) -> list[str]:
    found = text.decode(content or b"")
    return found.lines if found else [f"(binary, {len(content or b'')} bytes)\n"]


async def begin(path: str, executor: Executor) -> Change:
    """A change that so far changes nothing."""
    names = await located(path, executor)
    if not all(name.isprintable() for name in names):
        raise Invalid(f"the name {path!a} holds a character that cannot be shown")
    if any(map(is_reserved, names)):
        raise Forbidden(f"{path} {PROTECTED}")
    content = await executor.read(names[-1], text.LARGEST_FILE)
    return Change(names, content, content)


def action(summary: str, changes: list[Change], executor: Executor) -> Action:
    async def perform(_: Conditions) -> Result:
        # An interrupt must not leave half of a patch.
        making = asyncio.ensure_future(_make(changes, executor))
        try:
            await asyncio.shield(making)
        except asyncio.CancelledError:
            await asyncio.gather(making, return_exceptions=True)
            raise
        return Result("\n".join(f"{change.verb} {change.path}" for change in changes))

    paths = tuple(dict.fromkeys(name for change in changes for name in change.names))
    return Action(summary, perform, paths, diff="".join(change.diff for change in changes))


async def _make(changes: list[Change], executor: Executor) -> None:
    for change in changes:
        if await executor.read(change.path, text.LARGEST_FILE) != change.before:
            raise Conflict(f"{change.path} has changed in the meantime, so nothing was written; read it again")
    made: list[tuple[Change, int | None]] = []
    try:
        for change in sorted(changes, key=lambda change: change.after is None):
            loses_mode = change.before is not None and (change.after is None or change.mode is not None)
            mode = await executor.mode(change.path) if loses_mode else None
            await _put(change.path, change.after, change.mode, executor)
            made.append((change, mode))
    except ApplianceError as failure:
        stuck = []
        for change, mode in reversed(made):
            try:
                await _put(change.path, change.before, mode, executor)
            except ApplianceError:
                stuck.append(change.path)
        if stuck:
            raise Conflict(f"{failure}; these could not be put back: {', '.join(stuck)}") from None
        raise


async def _put(path: str, content: bytes | None, mode: int | None, executor: Executor) -> None:
    await (executor.remove(path) if content is None else executor.write(path, content, mode))
