"""The agent on a user's own computer."""

import asyncio
import getpass
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from appliance.agent import config as configuration
from appliance.agent.config import Config
from appliance.agent.place import Equipment
from appliance.agent.providers import endpoints
from appliance.agent.providers.base import Provider
from appliance.agent.providers.connecting import connect
from appliance.agent.providers.transport import Transport
from appliance.agent.records import Thread, Turn
from appliance.agent.runtime import Runtime
from appliance.agent.sandbox.executors import open_executor
from appliance.agent.secrets import Secrets
from appliance.agent.store.store import Store
from appliance.agent.tools.catalogue import BUILT_IN
from appliance.agent.tools.mcp import McpServers, Server
from appliance.audit.events.agent import AgentTool
from appliance.audit.events.base import Event
from appliance.errors import ApplianceError, Invalid
from appliance.names import SYSTEM

if TYPE_CHECKING:
    from appliance.agent.log import Log
    from appliance.agent.telemetry.schema import Surface

STORE_FOLDER = "threads"


class Computer(Struct):
    home: Path = field(default_factory=configuration.home)
    workspace: Path = field(default_factory=Path.cwd)
    overrides: dict[str, Any] = {}
    """What the command line says in place of the configuration."""
    may_elevate: bool = False
    secrets: Secrets = field(default_factory=Secrets)
    _given_servers: dict[str, McpServers] = {}
    _transport: Transport = field(default_factory=Transport)
    _servers: McpServers | None = None
    _log: "Log | None" = None
    _warn: Callable[[str], None] = lambda _: None

    def config(self) -> Config:
        """Read for each turn, so that a server needs no restart."""
        config = replace(configuration.load(self.home), **self.overrides)
        self.secrets.add(endpoints.every_key(config, self.home))
        return config

    def settle(self, thread: Thread) -> None:
        try:
            folder = (self.workspace / Path(thread.workspace).expanduser()).resolve()
            found = folder.is_dir()
        except (OSError, ValueError, RuntimeError):
            found = False
        if not found:
            raise Invalid(f"the workspace {thread.workspace[:200]!r} is not a folder")
        config = self.config()
        choice = endpoints.choose(config, self.home, thread.model_provider, thread.model)
        thread.workspace, thread.model_provider, thread.model = str(folder), choice.name, choice.model
        thread.permission_posture = thread.permission_posture or config.permission_posture

    @asynccontextmanager
    async def equip(self, thread: Thread, turn: Turn, warn: Callable[[str], None]) -> AsyncIterator[Equipment]:
        config, tools = self.config(), list(BUILT_IN)
        self._warn = warn
        if thread.allowed_tools != []:
            self._servers = self._servers or self._connect_to({})
            tools += await self._given_servers.get(thread.id, self._servers).tools()
        async with open_executor(Path(thread.workspace), config, self.home, self.secrets.values) as executor:
            yield Equipment(
                config=config,
                home=self.home,
                provider=partial(self._provider, config, thread),
                executor=executor,
                tools=tools,
                record=partial(self._record, thread, warn),
                may_elevate=self.may_elevate,
            )

    def _connect_to(self, further: dict[str, Server]) -> McpServers:
        return McpServers(self.home, lambda text: self._warn(text), further, self.secrets.values)

    async def give_servers(self, thread_id: str, servers: dict[str, Server]) -> None:
        """MCP servers that a client wants for one thread, beside the user's own."""
        if earlier := self._given_servers.pop(thread_id, None):
            await earlier.close()
        if servers:
            self._given_servers[thread_id] = self._connect_to(servers)

    async def _provider(self, config: Config, thread: Thread) -> Provider:
        choice = endpoints.choose(config, self.home, thread.model_provider, thread.model)
        endpoints.require_usable(choice)
        return await connect(choice, self._transport, config.provider_timeout_secs)

    async def _record(self, thread: Thread, warn: Callable[[str], None], event: Event) -> None:
        """A call that no person or layer had to weigh is in the thread's own history."""
        if isinstance(event, AgentTool) and event.decision == "ran" and event.tool in ("read", "search"):
            return
        event.workspace = thread.workspace
        if problem := await asyncio.to_thread(self.log, event):
            warn(problem)

    def log(self, event: Event) -> str | None:
        """Returns what the user must be told. A full disk does not stop the agent on their own computer."""
        from appliance.agent.log import FILE, Log

        self._log = self._log or Log(self.home)
        try:
            event.actor = getpass.getuser() if event.actor == SYSTEM else event.actor
        except (KeyError, OSError):
            event.actor = "user"
        try:
            return self._log.append(msgspec.json.decode(self.secrets.masked_json(event), type=type(event)))
        except (OSError, ValueError, sqlite3.Error, ApplianceError) as error:
            return f"an event could not be written to the audit log, {self.home / FILE}: {error}"

    async def close(self) -> None:
        for servers in filter(None, [self._servers, *self._given_servers.values()]):
            await servers.close()
        self._transport.close()


@asynccontextmanager
async def open_runtime(computer: Computer, surface: "Surface", saved: bool = True) -> AsyncIterator[Runtime]:
    config = computer.config()
    with suppress(OSError):  # For a file that was edited by hand.
        configuration.erase_declined_telemetry(config, computer.home)
    store = Store(computer.home / STORE_FOLDER if saved else None, computer.secrets)
    runtime = Runtime(store, computer)
    async with AsyncExitStack() as ending:
        if configuration.telemetry_is_on(config):
            from appliance.agent.telemetry.reporting import reporting

            ending.enter_context(reporting(runtime, computer.home, surface))
        ending.callback(store.db.close)
        ending.push_async_callback(computer.close)
        ending.push_async_callback(runtime.close)
        yield runtime
