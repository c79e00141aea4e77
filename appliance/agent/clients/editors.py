"""The Agent Client Protocol, which editors such as Zed speak."""

import asyncio
import os
import re
import stat
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import Any, Literal, cast

import acp
import msgspec
from acp import schema

from appliance import __version__
from appliance.agent.clients.common import answer, ground_of, interrupt, owned, subject_of
from appliance.agent.local import Computer
from appliance.agent.records import ITEM_ENDS, Thread
from appliance.agent.runtime import Runtime
from appliance.agent.tools.mcp import Server
from appliance.errors import ApplianceError, Invalid, NotFound
from appliance.text import inert

_MODES = {"ask": "Ask", "auto_review": "Auto-Review", "full_access": "Full Access", "plan": "Plan"}
_KINDS: dict[str, Literal["read", "edit", "execute"]] = {"read": "read", "write": "edit", "shell": "execute"}
_PIPES = (stat.S_IFIFO, stat.S_IFSOCK)
_INVALID_PARAMS, _INTERNAL = -32602, -32603


def _text(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=text)


def _fenced(text: str, language: str = "") -> Any:
    """An editor shows Markdown, in which a tool's words must stay text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return schema.ContentToolCallContent(type="content", content=_text(f"{fence}{language}\n{text.rstrip()}\n{fence}"))


def _part_of_prompt(block: object) -> str:
    match block:
        case schema.TextContentBlock():
            return block.text
        case schema.ResourceContentBlock():
            return f"[{block.name}]({block.uri})"
        case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as resource):
            return f"The content of {resource.uri}:\n\n{resource.text}"
    raise Invalid("a prompt can hold only text and links; images, sound and binary files are not supported")


def _server(given: object) -> Server:
    match given:
        case schema.McpServerStdio():
            return Server(command=given.command, args=given.args, env={each.name: each.value for each in given.env})
        case schema.HttpMcpServer():
            return Server(url=given.url, headers={each.name: each.value for each in given.headers})
    raise Invalid("only MCP servers on standard streams or streamable HTTP are supported")


class Agent:
    def __init__(self, runtime: Runtime, computer: Computer, settings: dict[str, Any]) -> None:
        self._runtime, self._computer, self._settings = runtime, computer, settings

    def on_connect(self, client: acp.Client) -> None:
        self._client = client

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except ApplianceError as error:
            code = _INVALID_PARAMS if isinstance(error, Invalid | NotFound) else _INTERNAL
            raise acp.RequestError(code, self._computer.secrets.masked(str(error))) from None

    async def initialize(self, protocol_version: int, **_: Any) -> schema.InitializeResponse:
        abilities = schema.AgentCapabilities(
            load_session=True,
            prompt_capabilities=schema.PromptCapabilities(embedded_context=True),
            mcp_capabilities=schema.McpCapabilities(http=True),
        )
        about = schema.Implementation(name="appliance", version=__version__)
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION, agent_capabilities=abilities, agent_info=about
        )

    async def _opened(self, thread: Thread, servers: list[Any] | None) -> schema.SessionModeState:
        await self._computer.give_servers(thread.id, {each.name: _server(each) for each in servers or ()})
        modes = [schema.SessionMode(id=mode, name=name) for mode, name in _MODES.items()]
        current = "plan" if thread.mode == "plan" else thread.permission_posture or "ask"
        return schema.SessionModeState(current_mode_id=current, available_modes=modes)

    async def new_session(self, cwd: str, mcp_servers: list[Any] | None = None, **_: Any) -> schema.NewSessionResponse:
        with self._errors():
            thread = self._runtime.create_thread(self._settings | {"workspace": cwd})
            return schema.NewSessionResponse(session_id=thread.id, modes=await self._opened(thread, mcp_servers))

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        with self._errors():
            detail = self._runtime.detail(session_id)
            if Path(detail["thread"].workspace) != Path(cwd).resolve():
                raise Invalid(f"that session belongs to the folder {detail['thread'].workspace}")
            for item in detail["items"]:
                await self._replay(detail["thread"], msgspec.to_builtins(item))
            return schema.LoadSessionResponse(modes=await self._opened(detail["thread"], mcp_servers))

    async def _replay(self, thread: Thread, item: dict[str, Any]) -> None:
        if item["kind"] == "user_message":
            await self._client.session_update(thread.id, schema.UserMessageChunk(content=_text(item["detail"])))
        await self._show(thread, "item.started", {"item": item})
        await self._show(thread, "item.delta", {"kind": item["kind"], "delta": item["detail"]})
        await self._show(thread, ITEM_ENDS[0], {"item": item})

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> schema.SetSessionModeResponse:
        with self._errors():
            changes = {"mode": "plan"} if mode_id == "plan" else {"mode": "agent", "permission_posture": mode_id}
            self._runtime.update(session_id, changes)
            return schema.SetSessionModeResponse()

    async def cancel(self, session_id: str, **_: Any) -> None:
        interrupt(self._runtime, session_id)

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        questions: dict[str, asyncio.Task[None]] = {}
        with self._errors():
            thread = self._runtime.store.threads.get(session_id)
            text = "\n\n".join(map(_part_of_prompt, prompt))
            turn = self._runtime.start_turn(thread.id, text, {"allow_shell": True}, "person")
            try:
                async with aclosing(owned(self._runtime, turn)) as events:
                    async for event in events:
                        payload = event["payload"]
                        if event["event"] == "approval.required":
                            questions[payload["id"]] = asyncio.create_task(self._ask(payload))
                        elif event["event"] == "approval.decided":
                            questions.pop(payload["approval_id"]).cancel()
                        await self._show(thread, event["event"], payload)
            finally:
                for question in questions.values():
                    question.cancel()
            return _response(payload["turn"])

    async def _ask(self, approval: dict[str, Any]) -> None:
        options = [schema.PermissionOption(option_id="allow-once", name="Allow", kind="allow_once")]
        if approval["remember"]:
            name = f"Allow and remember: {inert(approval['remember'])}"
            options.append(schema.PermissionOption(option_id="allow-always", name=name, kind="allow_always"))
        options.append(schema.PermissionOption(option_id="reject-once", name="Refuse", kind="reject_once"))
        call = schema.ToolCallUpdate(
            tool_call_id=approval["tool_id"],
            title=inert(approval["intent_summary"]),
            content=[_fenced(subject_of(approval), "diff" if approval["diff"] else ""), _fenced(ground_of(approval))],
            raw_input=approval["input"],
        )
        chosen = None
        try:
            outcome = (await self._client.request_permission(approval["thread_id"], call, options)).outcome
            chosen = outcome.option_id if isinstance(outcome, schema.AllowedOutcome) else None
        except (acp.RequestError, ValueError, ConnectionError):
            pass  # An editor that cannot ask has not agreed.
        answer(self._runtime, approval["id"], chosen in ("allow-once", "allow-always"), chosen == "allow-always")

    async def _show(self, thread: Thread, name: str, payload: dict[str, Any]) -> None:
        item = payload.get("item") or {"metadata": {}, "kind": None}
        facts, update = item["metadata"], cast(Any, None)
        changes = [_fenced(facts["diff"], "diff")] if facts.get("diff") else []
        if name == "item.delta" and payload["kind"] == "agent_message":
            update = schema.AgentMessageChunk(content=_text(payload["delta"]))
        elif name == "item.delta" and payload["kind"] == "agent_reasoning":
            update = schema.AgentThoughtChunk(content=_text(payload["delta"]))
        elif name in ITEM_ENDS and item["kind"] == "status":
            update = schema.AgentThoughtChunk(content=_text(f"\n\n{item['detail']}\n\n"))
        elif name == "item.started" and "tool" in facts:
            update = schema.ToolCallStart(
                tool_call_id=facts["tool"]["id"],
                title=inert(item["summary"]),
                kind=_KINDS.get(facts.get("tool_kind"), "other"),
                status="pending",
                content=changes,
                locations=[
                    schema.ToolCallLocation(path=str(Path(thread.workspace, p))) for p in facts.get("paths", ())
                ],
                raw_input=facts["tool"]["input"],
            )
        elif name in ITEM_ENDS and "tool" in facts:
            update = schema.ToolCallProgress(
                tool_call_id=facts["tool"]["id"],
                status="completed" if item["status"] == "completed" else "failed",
                content=[*changes, _fenced(item["detail"])],
                raw_output={key: facts.get(key) for key in ("decision", "layer", "rule", "exit_code")},
            )
        if update:
            await self._client.session_update(thread.id, update)


def _response(turn: dict[str, Any]) -> schema.PromptResponse:
    if turn["status"] != "failed":
        return schema.PromptResponse(stop_reason="end_turn" if turn["status"] == "completed" else "cancelled")
    reasons: dict[str, Literal["max_turn_requests", "max_tokens", "refusal"]] = {
        "budget_exhausted": "max_turn_requests",
        "length": "max_tokens",
        "refusal": "refusal",
    }
    if turn["error_category"] not in reasons:
        raise ApplianceError(turn["error"])
    return schema.PromptResponse(stop_reason=reasons[turn["error_category"]])


async def serve(runtime: Runtime, computer: Computer, settings: dict[str, Any]) -> None:
    # The SDK would wait for ever on anything else.
    if not all(os.isatty(each) or stat.S_IFMT(os.fstat(each).st_mode) in _PIPES for each in (0, 1)):
        raise Invalid("an editor starts `serve --acp`, with a pipe for standard input and one for standard output")
    await acp.run_agent(cast(acp.Agent, Agent(runtime, computer, settings)))
