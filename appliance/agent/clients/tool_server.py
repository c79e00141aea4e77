"""The agent's tools as an MCP server. Each call passes the whole pipeline, and a person is asked by elicitation."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from appliance import __version__
from appliance.agent.clients.common import answer, ground_of, owned, subject_of
from appliance.agent.records import ITEM_ENDS, Turn, Watcher
from appliance.agent.runtime import Runtime
from appliance.agent.tools.catalogue import BUILT_IN
from appliance.errors import ApplianceError, Invalid
from appliance.text import inert

_NAMES = {"read": "file_read", "write": "file_write", "edit": "edit_file", "patch": "apply_patch", "bash": "shell"}
_TASK, _REPLY = "appliance", "appliance-reply"
_ANSWER = "approval"


def _takes(*names: str) -> dict[str, Any]:
    return {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": list(names)}


TOOLS = [
    *(
        types.Tool(
            name=_NAMES.get(tool.spec.name, tool.spec.name),
            description=tool.spec.description,
            input_schema=tool.spec.schema,
            annotations=types.ToolAnnotations(read_only_hint=tool.kind == "read"),
        )
        for tool in BUILT_IN
    ),
    types.Tool(name=_TASK, description="Give the coding agent a task.", input_schema=_takes("prompt")),
    types.Tool(name=_REPLY, description="Go on with one of its threads.", input_schema=_takes("thread_id", "prompt")),
]


@dataclass
class _Call:
    events: AsyncGenerator[dict[str, Any]]
    is_task: bool
    items: list[dict[str, Any]] = field(default_factory=list)


def _question(approval: dict[str, Any]) -> types.ElicitRequestFormParams:
    remember = {"type": "boolean", "default": False, "title": f"Remember: {inert(approval['remember'])}"}
    return types.ElicitRequestFormParams(
        message=f"{ground_of(approval)}\n{subject_of(approval)}",
        requested_schema={"type": "object", "properties": {"remember": remember} if approval["remember"] else {}},
    )


def _result(text: str, failed: bool, facts: dict[str, Any] | None = None) -> types.CallToolResult:
    structured = facts and facts | {"output": text}
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=failed, structured_content=structured)


class ToolServer:
    def __init__(self, runtime: Runtime, settings: dict[str, Any]) -> None:
        self._runtime, self._settings = runtime, settings | {"allow_shell": True}
        self._threads: list[str] = []
        self._tasks: set[str] = set()
        self._paused: dict[str, _Call] = {}
        """By approval. In newer versions of the protocol, a call returns its question and is then made again."""

    async def list_tools(self, *_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=TOOLS)

    async def list_resources(self, *_: object) -> types.ListResourcesResult:
        return types.ListResourcesResult(resources=[])

    async def call_tool(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        try:
            if params.request_state is None:
                abilities = context.session.client_capabilities
                turn = self._start(
                    params.name, params.arguments or {}, "program" if abilities and abilities.elicitation else "nobody"
                )
                call = _Call(owned(self._runtime, turn), params.name in (_TASK, _REPLY))
            elif params.request_state in self._paused:
                call = self._paused.pop(params.request_state)
                self._answer(params.request_state, (params.input_responses or {}).get(_ANSWER))
            else:
                raise Invalid("that question is no longer waiting; make the call afresh")
            try:
                return await self._follow(call, context)
            except asyncio.CancelledError:
                await call.events.aclose()
                raise
        except ApplianceError as error:
            return _result(self._runtime.store.secrets.masked(str(error)), failed=True)

    def _start(self, name: str, arguments: dict[str, Any], watcher: Watcher) -> Turn:
        runtime = self._runtime
        if name == _TASK:
            self._tasks.add(thread_id := runtime.create_thread(self._settings).id)
        elif name == _REPLY:
            # Any other thread has a folder and a posture that this client was not given.
            if (thread_id := str(arguments.get("thread_id"))) not in self._tasks:
                raise Invalid(f"give a thread_id that `{_TASK}` returned on this connection")
        else:
            if all(each in runtime.running for each in self._threads):
                self._threads.append(runtime.create_thread(self._settings | {"title": "MCP", "archived": True}).id)
            idle = next(each for each in self._threads if each not in runtime.running)
            return runtime.call_tool(idle, name, arguments, watcher)
        return runtime.start_turn(thread_id, arguments.get("prompt"), {}, watcher)

    def _answer(self, approval_id: str, given: object) -> None:
        accepted = isinstance(given, types.ElicitResult) and given.action == "accept"
        content = given.content if isinstance(given, types.ElicitResult) else None
        answer(self._runtime, approval_id, accepted, (content or {}).get("remember") is True)

    async def _follow(
        self, call: _Call, context: ServerRequestContext[Any]
    ) -> types.CallToolResult | types.InputRequiredResult:
        async for event in call.events:
            payload = event["payload"]
            if event["event"] in ITEM_ENDS:
                call.items.append(payload["item"])
            elif event["event"] == "approval.required":
                question = _question(payload)
                if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    self._paused[payload["id"]] = call
                    asked = types.ElicitRequest(params=question)
                    return types.InputRequiredResult(input_requests={_ANSWER: asked}, request_state=payload["id"])
                try:
                    given = await context.session.elicit_form(
                        question.message, question.requested_schema, context.request_id
                    )
                except MCPError:
                    given = None
                self._answer(payload["id"], given)
        return _ending(call, payload["turn"])


def _ending(call: _Call, turn: dict[str, Any]) -> types.CallToolResult:
    warnings = [f"Warning: {item['detail']}" for item in call.items if item["kind"] == "status"]
    if call.is_task or turn["status"] != "completed":
        said = [
            item["detail"] for item in call.items if (item["kind"], item["status"]) == ("agent_message", "completed")
        ]
        parts = [*said, *warnings, turn["error"], f"thread_id: {turn['thread_id']}" * call.is_task]
        return _result(
            "\n\n".join(filter(None, parts)), turn["status"] != "completed", {"thread_id": turn["thread_id"]}
        )
    item = next(item for item in call.items if "tool" in item["metadata"])
    facts = {name: item["metadata"][name] for name in ("decision", "layer", "rule", "exit_code")}
    return _result("\n\n".join([item["detail"], *warnings]), item["status"] != "completed", facts)


async def serve(runtime: Runtime, settings: dict[str, Any]) -> None:
    tools = ToolServer(runtime, settings)
    server: Server[Any] = Server(
        "appliance",
        version=__version__,
        on_list_tools=tools.list_tools,
        on_call_tool=tools.call_tool,
        on_list_resources=tools.list_resources,
    )
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
