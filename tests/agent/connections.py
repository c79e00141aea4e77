"""Clients of the agent's protocols. ACP's and MCP's are the official SDKs'."""

import json
from contextlib import asynccontextmanager, contextmanager
from itertools import count

import acp
import mcp
import mcp_types
from acp import schema

from tests.agent.driving import APPLIANCE


class Rpc:
    def __init__(self, process):
        self.process, self.heard, self._ids = process, [], count(1)

    def send(self, method, **params):
        request_id = next(self._ids)
        print(
            json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}),
            file=self.process.stdin,
            flush=True,
        )
        return request_id

    def until(self, wanted):
        while True:
            self.heard.append(json.loads(self.process.stdout.readline()))
            if wanted(self.heard[-1]):
                return self.heard[-1]

    def reply_to(self, request_id):
        earlier = [each for each in self.heard if each.get("id") == request_id]
        return earlier[0] if earlier else self.until(lambda message: message.get("id") == request_id)

    def call(self, method, **params):
        return self.reply_to(self.send(method, **params))["result"]

    def event(self, *names):
        return self.until(lambda message: message.get("params", {}).get("event") in names)["params"]


@contextmanager
def rpc(user, *words):
    with user.spawn("agent", "app-server", "--stdio", *words) as process:
        try:
            yield Rpc(process)
        finally:
            process.kill()


class Editor:
    """`choose` is an async function from a permission request's tool call to the id of an option."""

    def __init__(self, choose):
        self.choose, self.updates, self.asked = choose, [], []

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append(tool_call)
        chosen = await self.choose(tool_call)
        assert chosen in [option.option_id for option in options]
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(option_id=chosen))

    def of_kind(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    @asynccontextmanager
    async def connected(self, user, *words):
        command = [*APPLIANCE, "agent", "serve", "--acp", *words]
        async with acp.spawn_agent_process(self, *command, env=user.env, cwd=user.workspace) as (agent, _):
            await agent.initialize(acp.PROTOCOL_VERSION)
            yield agent


def says(text):
    return [schema.TextContentBlock(text=text)]


def mcp_client(user, *words, answer=None, mode="auto"):
    """`answer` is a function from a question's text to whether the person agrees, or to the form that they accept."""

    async def elicit(_context, params):
        if not (given := answer(params.message)):
            return mcp_types.ElicitResult(action="decline")
        return mcp_types.ElicitResult(action="accept", content={} if given is True else given)

    arguments = [*APPLIANCE[1:], "agent", "serve", "--mcp", *words]
    server = mcp.StdioServerParameters(command=APPLIANCE[0], args=arguments, env=user.env, cwd=user.workspace)
    return mcp.Client(server, mode=mode, elicitation_callback=answer and elicit)
