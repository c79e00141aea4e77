"""The tools of the user's MCP servers. The SDK is loaded only if there is a server."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from appliance.agent.config import Seconds, checked, read_file, text_of
from appliance.agent.tools.base import Tool
from appliance.errors import ApplianceError, Invalid

if TYPE_CHECKING:
    from appliance.agent.tools.mcp_connection import Connection


class Server(msgspec.Struct, kw_only=True):
    """Other clients' files have keys of their own, which are passed over."""

    type: Literal["stdio", "http", "streamable-http", "streamableHttp"] | None = None
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str = ""
    headers: dict[str, str] = {}
    disabled: bool = False
    connect_timeout_secs: Seconds = 20
    timeout_secs: Seconds = 300

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")


class _File(msgspec.Struct, rename="camel"):
    mcp_servers: dict[str, dict[str, Any]]


def _entries(home: Path) -> dict[str, dict[str, Any]]:
    path = home / "mcp.json"
    if not (content := text_of(read_file(path), path).strip()):
        return {}
    try:
        entries = checked(msgspec.json.decode(content), _File, path).mcp_servers
    except (msgspec.DecodeError, RecursionError) as error:
        raise Invalid(f"{path} is not valid JSON: {error}") from None
    return {name: entry for name, entry in entries.items() if entry.get("disabled") is not True}


def configured(home: Path) -> list[str]:
    """Raises Invalid if the file cannot be understood."""
    return list(_entries(home))


class McpServers:
    def __init__(
        self,
        home: Path | None,
        warn: Callable[[str], None],
        servers: Mapping[str, Server] | None = None,
        secrets: Sequence[str] = (),
    ) -> None:
        """`servers` are added to those in `home`. No server is given any of `secrets`."""
        self._home, self._warn, self._given, self._secrets = home, warn, servers or {}, secrets
        self._connections: list[Connection] | None = None

    async def tools(self) -> list[Tool]:
        if self._connections is None:
            self._connections = []
            for name, server in {**self._own(), **self._given}.items():
                from appliance.agent.tools.mcp_connection import Connection

                self._connections.append(Connection(name, server, self._secrets, self._warn))
        named: dict[str, Tool] = {}
        for tools in await asyncio.gather(*(connection.tools() for connection in self._connections)):
            for tool in tools:
                if named.setdefault(tool.spec.name.lower(), tool) is not tool:
                    self._warn(f"two MCP tools are named {tool.spec.name}; the second is left out")
        return list(named.values())

    async def close(self) -> None:
        connections, self._connections = self._connections or [], None
        await asyncio.gather(*(connection.close() for connection in connections))

    def _own(self) -> dict[str, Server]:
        servers = {}
        try:
            for name, entry in _entries(self._home).items() if self._home else ():
                try:
                    servers[name] = checked(entry, Server, f"the MCP server {name} is left out")
                except Invalid as error:
                    self._warn(str(error))
        except ApplianceError as error:
            self._warn(str(error))
        return servers
