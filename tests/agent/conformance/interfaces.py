"""Each local interface, as an asynchronous context that gives a function from a scene to what was seen of it."""

import json
import re
from contextlib import AsyncExitStack, asynccontextmanager

from appliance.agent.records import ITEM_ENDS
from tests.agent.conformance.cases import (
    SCENES,
    USERS_FILES,
    Seen,
    answer_to,
    decision_on,
    outcome_of,
    seen_in,
    settings_of,
)
from tests.agent.connections import Editor, mcp_client, rpc, says
from tests.agent.scripted import Step

_MCP_NAMES = {"read": "file_read", "write": "file_write", "edit": "edit_file", "patch": "apply_patch", "bash": "shell"}


def _script(user, calls):
    def review_or_finish(request):
        if request.get("tools"):
            return "Done."
        return json.dumps({"decision": "deny" if answer_to(request["messages"]) == "no" else "allow"})

    user.provider.says(Step(calls=list(calls)))
    user.provider.otherwise = review_or_finish


def _ground_in(question):
    return re.search(r"\(layer (\w+), rule ([^)]+)\)", question).groups()


@asynccontextmanager
async def by_exec(user, _):
    # A run stops after three calls in a row that nobody could approve, so each is followed by one that is allowed.
    control = "write", {"path": "free/a", "content": "old\n"}

    async def play(scene):
        calls = [each for case in scene.cases for each in [case.call, *[control] * (case.verdict == "asks")]]
        _script(user, calls)
        reviewing = 'permission_posture = "auto_review"\n' * (scene.posture == "auto_review")
        user.configure(reviewing + USERS_FILES["config.toml"])
        option = {"plan": "--plan", "full_access": "--auto"}.get(scene.posture, "--allowed-tools=*")
        status = 3 if scene is SCENES["elevation"] else 0  # There the control cannot write either.
        results = json.loads(user.run("agent", "exec", "--json", option, "go", status=status).stdout)["tools"]
        own = [result for call, result in zip(calls, results, strict=True) if call is not control]
        return Seen([outcome_of(each, each["status"] == "success") for each in own], [])

    yield play


def _follow(events, decide):
    items, approvals = [], []
    for event in events:
        if event["event"] in ITEM_ENDS:
            items.append(event["payload"]["item"])
        elif event["event"] == "approval.required":
            approvals.append(event["payload"])
            decide(approvals[-1]["id"], decision_on(approvals[-1]))
        elif event["event"] == "turn.completed":
            return seen_in(items, approvals)
    raise AssertionError("the events ended before the turn did")


@asynccontextmanager
async def by_http(user, watcher):
    async def play(scene):
        _script(user, (case.call for case in scene.cases))
        api.turn(thread := api.thread(**settings_of(scene)), watcher=watcher)
        with api.sse(f"{thread}/events", params={"since_seq": 0}) as frames:
            events = (json.loads(frame.data) for frame in frames)
            return _follow(events, lambda asked, body: api.call("POST", f"/v1/approvals/{asked}", body))

    with user.server() as api:
        yield play


@asynccontextmanager
async def by_stdio(user, watcher):
    async def play(scene):
        _script(user, (case.call for case in scene.cases))
        client.send("prompt/run", prompt="go", watcher=watcher, **settings_of(scene))
        events = iter(lambda: client.event(*ITEM_ENDS, "approval.required", "turn.completed"), None)
        return _follow(events, lambda asked, body: client.send("approval/decide", approval_id=asked, **body))

    with rpc(user) as client:
        yield play


@asynccontextmanager
async def by_acp(user, _):
    async def choose(tool_call):
        return {"no": "reject-once", "yes": "allow-once", "remember": "allow-always"}[answer_to(tool_call)]

    async def play(scene):
        _script(user, (case.call for case in scene.cases))
        editor.updates, editor.asked = [], []
        session = (await agent.new_session(str(user.workspace))).session_id
        await agent.set_session_mode(session, scene.posture)
        await agent.prompt(session, says("go"))
        outcomes = [
            outcome_of(each.raw_output, each.status == "completed") for each in editor.of_kind("tool_call_update")
        ]
        return Seen(outcomes, [_ground_in(each.content[-1].content.text) for each in editor.asked])

    editor = Editor(choose)
    async with editor.connected(user) as agent:
        yield play


@asynccontextmanager
async def by_mcp(user, watcher, mode="auto"):
    """A server has one posture, so there is one for each."""
    clients, questions = {}, []

    def answer(question):
        questions.append(_ground_in(question))
        said = answer_to(question)
        return said != "no" and {"remember": said == "remember"}

    async def play(scene):
        if scene.posture not in clients:
            option = "--plan" if scene.posture == "plan" else f"--posture={scene.posture}"
            client = mcp_client(user, option, answer=None if watcher == "nobody" else answer, mode=mode)
            clients[scene.posture] = await servers.enter_async_context(client)
        questions.clear()
        results = [
            await clients[scene.posture].call_tool(_MCP_NAMES.get(tool, tool), arguments)
            for tool, arguments in (case.call for case in scene.cases)
        ]
        return Seen([outcome_of(each.structured_content, not each.is_error) for each in results], questions)

    async with AsyncExitStack() as servers:
        yield play
