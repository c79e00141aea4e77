"""What differs between the agent on a user's computer and the agent on the appliance."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from appliance.agent.config import Config
from appliance.agent.executor import Executor
from appliance.agent.permissions.occasion import FilesAbove
from appliance.agent.providers.base import Provider
from appliance.agent.records import Posture, Thread, Turn
from appliance.agent.tools.base import Tool
from appliance.audit.events.base import Event


class Equipment(Struct, frozen=True):
    """For one turn. The fields that an Occasion also has mean the same there."""

    config: Config
    home: Path | None
    provider: Callable[[], Awaitable[Provider]]
    """Not called for a turn that only runs a tool."""
    executor: Executor
    tools: list[Tool]
    record: Callable[[Event], Awaitable[None]]
    loosest: Callable[[], Posture] = lambda: "full_access"
    may_elevate: bool = False
    files_above: FilesAbove | None = None


class Place(Protocol):
    def settle(self, thread: Thread) -> None:
        """Check a thread's workspace, which is empty for the default, and fill in what the thread leaves open."""

    def equip(self, thread: Thread, turn: Turn, warn: Callable[[str], None]) -> AbstractAsyncContextManager[Equipment]:
        """The thread has this turn's settings."""
