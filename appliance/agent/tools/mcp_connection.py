"""One MCP server. A task of its own holds the connection, which the SDK must open and close in the same task."""

import asyncio
import hashlib
import json
import os
import re
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import httpx2
import mcp_types
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from appliance.agent.conversation import ToolSpec
from appliance.agent.executor import Executor
from appliance.agent.sandbox.environment import without_secrets
from appliance.agent.sandbox.output import shortened
from appliance.agent.tools.base import Action, Conditions, Result, Tool
from appliance.agent.tools.mcp import Server
from appliance.errors import Invalid

_MOST_TOOLS = 1000
_LONGEST_NAME = 64
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


class Connection:
    def __init__(self, name: str, server: Server, secrets: Sequence[str], warn: Callable[[str], None]) -> None:
        self._name, self._server, self._secrets, self._warn = name, server, secrets, warn
        self._tools: list[Tool] = []
        self._client: Client | None = None
        self._start()

    def _start(self) -> None:
        self._settled, self._closing = asyncio.Event(), asyncio.Event()
        self._task = asyncio.create_task(self._hold())

    async def tools(self) -> list[Tool]:
        """A server that worked and then went away is started again. One that never worked is not."""
        if self._task.done() and self._tools:
            self._tools = []
            self._start()
        await self._settled.wait()
        return self._tools

    async def close(self) -> None:
        self._closing.set()
        if not self._settled.is_set():
            self._task.cancel()
        await asyncio.wait([self._task], timeout=10)
        self._task.cancel()
        self._settled.set()

    async def _hold(self) -> None:
        seconds = self._server.connect_timeout_secs
        try:
            async with AsyncExitStack() as stack:
                async with asyncio.timeout(seconds):
                    self._client = await stack.enter_async_context(Client(self._transport(stack)))
                    self._tools = [self._tool(listed) for listed in await _listed(self._client)]
                self._settled.set()
                await self._closing.wait()
        except Exception as error:
            if not self._closing.is_set():
                self._warn(f"the MCP server {self._name} is not available: {_cause(error, seconds)}")
        finally:
            self._client = None
            self._settled.set()

    def _transport(self, stack: AsyncExitStack) -> Any:
        server = self._server
        if server.url:
            headers = {name: self._expanded(value) for name, value in server.headers.items()}
            http = httpx2.AsyncClient(headers=headers, timeout=None)
            stack.push_async_callback(http.aclose)
            return streamable_http_client(self._expanded(server.url), http_client=http)
        parameters = StdioServerParameters(
            command=self._expanded(server.command),
            args=[self._expanded(argument) for argument in server.args],
            env=without_secrets({name: self._expanded(value) for name, value in server.env.items()}, self._secrets),
            # Not the workspace, whose files `npx` and `python -m` would run outside the sandbox.
            cwd=Path(server.cwd or "~").expanduser(),
        )
        return stdio_client(parameters, stack.enter_context(Path(os.devnull).open("w")))

    def _expanded(self, written: str) -> str:
        def value(found: re.Match[str]) -> str:
            if (known := os.environ.get(found[1], found[2])) is None:
                raise Invalid(f"the variable {found[1]} is not set")
            if not without_secrets({found[1]: known}, self._secrets):
                raise Invalid(f"the variable {found[1]} holds a provider key, which no server is given")
            return known

        return _VARIABLE.sub(value, written)

    def _tool(self, listed: mcp_types.Tool) -> Tool:
        async def prepare(given: dict[str, Any], _: Executor) -> Action:
            async def perform(_: Conditions) -> Result:
                return await self._call(listed.name, given)

            return Action(f"Call {listed.name} of {self._name} with {json.dumps(given, ensure_ascii=False)}", perform)

        name = re.sub(r"[^A-Za-z0-9_-]", "_", f"mcp__{self._name}__{listed.name}")
        if len(name) > _LONGEST_NAME:
            name = f"{name[: _LONGEST_NAME - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        return Tool(ToolSpec(name, (listed.description or "")[:4000], listed.input_schema), "external", prepare)

    async def _call(self, name: str, arguments: dict[str, Any]) -> Result:
        if self._client is None:
            return Result(f"the MCP server {self._name} is no longer connected", failed=True)
        try:
            async with asyncio.timeout(self._server.timeout_secs):
                answer = await self._client.call_tool(name, arguments)
        except Exception as error:
            if getattr(error, "code", None) == mcp_types.CONNECTION_CLOSED:
                await self.close()
            cause = _cause(error, self._server.timeout_secs)
            return Result(f"the MCP server {self._name} failed: {cause}", True, None, isinstance(error, TimeoutError))
        parts = [_text(block) for block in answer.content]
        if not parts and answer.structured_content is not None:
            parts = [json.dumps(answer.structured_content, ensure_ascii=False)]
        return Result(shortened("\n".join(parts)) or "(no output)", failed=bool(answer.is_error))


async def _listed(client: Client) -> list[mcp_types.Tool]:
    tools: list[mcp_types.Tool] = []
    cursor = None
    while len(tools) <= _MOST_TOOLS:
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise Invalid(f"it has more than {_MOST_TOOLS} tools")


def _text(block: mcp_types.ContentBlock) -> str:
    inner = getattr(block, "resource", block)
    return str(getattr(inner, "text", getattr(inner, "uri", f"[{block.type}, not shown]")))


def _cause(error: BaseException, seconds: float) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"it did not answer in {seconds:g} s" if isinstance(error, TimeoutError) else str(error) or repr(error)
