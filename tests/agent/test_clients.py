import asyncio
import json
import threading
import time

import acp
import psutil
import pytest
from acp import schema

from tests.agent.connections import Editor, mcp_client, rpc, says
from tests.agent.driving import APPLIANCE, running
from tests.agent.scripted import KEY, Step, call


def test_stdio_streams_a_turn_answers_its_approval_and_interrupts_with_no_listener(user, provider):
    provider.says(call("write", path="a", content="1"), Step(["Writ", "ten."]), Step("Wait", hold=threading.Event()))
    with rpc(user) as client:
        thread = {"thread_id": client.call("thread/start")["thread_id"]}
        message = client.send("thread/message", **thread, input="go")
        asked = client.event("approval.required")["payload"]
        assert not [each for each in psutil.Process(client.process.pid).net_connections() if each.status == "LISTEN"]
        reading = client.send("thread/read", **thread)
        assert client.call("approval/decide", approval_id=asked["id"], decision="allow")["delivered"]
        assert client.reply_to(message)["result"]["status"] == "accepted"
        assert client.reply_to(reading)["result"]["data"]["turns"][0]["status"] == "completed"
        assert (user.workspace / "a").read_text() == "1"
        stream = [(each["type"], each.get("delta")) for each in client.heard if "type" in each]
        assert stream == [
            ("response_start", None),
            *(("response_delta", d) for d in ("Writ", "ten.")),
            ("response_end", None),
        ]

        message = client.send("thread/message", **thread, input="again")
        client.until(lambda each: each.get("delta") == "Wait")
        assert client.call("thread/interrupt", **thread)["interrupted"]
        assert client.reply_to(message)["result"]["data"]["turn"]["status"] == "interrupted"

        assert client.call("thread/request", kind="set_name", name="Named", **thread)["thread"]["title"] == "Named"
        assert client.call("thread/fork", **thread)["thread_id"] != thread["thread_id"]
        assert client.call("thread/archive", **thread)["thread"]["archived"]
        assert len(client.call("thread/list")["threads"]) == 1
        assert client.call("app/config/set", key="model", value="other")["data"]["value"] == "other"
        assert client.call("prompt/run", prompt="hi")["model"] == "other"
        assert KEY not in json.dumps([client.call("app/config/list"), client.call("app/models")])
        assert client.call("shutdown")["ok"]
        assert client.process.wait(30) == 0


def test_stdio_names_each_fault_and_finishes_what_was_piped_in(user, provider):
    provider.says(call("write", path="a", content="1"))
    requests = [
        ("nothing", {}),
        ("thread/read", {"thread_id": "x"}),
        ("thread/read", {}),
        ("prompt/run", {"prompt": "go"}),
    ]
    lines = [json.dumps({"id": n, "method": method, "params": params}) for n, (method, params) in enumerate(requests)]
    output = user.run("agent", "app-server", "--stdio", stdin="\r\n".join(["{", "[]", "", *lines])).stdout
    replies = [each for each in map(json.loads, output.splitlines()) if "id" in each]
    assert [each["error"]["code"] for each in replies[:-1]] == [-32700, -32600, -32601, -32004, -32602]
    assert replies[-1]["result"]["output"] == "Done."
    assert not (user.workspace / "a").exists()


def test_an_editor_is_asked_can_cancel_and_can_load_the_session_again(user, provider):
    async def choose(tool_call):
        if "```" in str(tool_call.raw_input):
            return "allow-once"
        await agent.cancel(session)
        return await asyncio.Future()

    async def converse():
        nonlocal agent, session
        async with editor.connected(user) as agent:
            # The agent's own MCP server stands for one that an editor brings.
            own = schema.McpServerStdio(
                name="extra",
                command=APPLIANCE[0],
                args=[*APPLIANCE[1:], "agent", "serve", "--mcp"],
                env=[schema.EnvVariable(name="PYTHONPATH", value=user.env["PYTHONPATH"])],
            )
            session = (await agent.new_session(str(user.workspace), mcp_servers=[own])).session_id
            assert (await agent.prompt(session, says("write"))).stop_reason == "end_turn"
            assert any("extra" in tool["name"] for tool in provider.requests[0]["tools"])
            assert (await agent.prompt(session, says("run"))).stop_reason == "cancelled"
            await agent.set_session_mode(session, "plan")
            with pytest.raises(acp.RequestError, match=r"bad key \[redacted\]"):
                await agent.prompt(session, says("plan"))
            assert "write" not in [tool["name"] for tool in provider.requests[-1]["tools"]]
            with pytest.raises(acp.RequestError, match="no thread"):
                await agent.prompt("none", says("go"))
            live, editor.updates = editor.updates, []
            assert (await agent.load_session(str(user.workspace), session, [])).modes.current_mode_id == "plan"
            return live

    provider.says(
        call("write", path="a", content="```\n\u202e"), Step(["Writ", "ten."]), call("bash", command="touch b")
    )
    provider.says(Step(f"bad key {KEY}", status=401))
    editor, agent, session = Editor(choose), None, None
    live = asyncio.run(converse())

    assert [file.name for file in user.workspace.iterdir()] == ["a"]
    assert editor.asked[0].content[0].content.text.startswith("````diff\n")
    assert "+\\u202e" in editor.asked[0].content[0].content.text
    assert [each.content.text for each in live if each.session_update == "agent_message_chunk"] == ["Writ", "ten."]
    assert [each.content.text for each in editor.of_kind("user_message_chunk")] == ["write", "run", "plan"]
    assert [each.status for each in editor.of_kind("tool_call_update")] == ["completed", "failed"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_an_mcp_client_gets_the_tools_and_its_person_is_asked(user, provider, mode):
    marker = f"300.{time.monotonic_ns()}"

    async def use():
        async with mcp_client(user, answer=lambda question: "no.txt" not in question, mode=mode) as client:
            assert {"file_read", "shell", "appliance"} <= {tool.name for tool in (await client.list_tools()).tools}
            assert not (await client.call_tool("file_write", {"path": "yes.txt", "content": "hello"})).is_error
            assert (await client.call_tool("file_write", {"path": "no.txt", "content": "x"})).is_error
            reads = await asyncio.gather(*(client.call_tool("file_read", {"path": "yes.txt"}) for _ in range(3)))
            assert all("hello" in each.content[0].text for each in reads)

            first = await client.call_tool("appliance", {"prompt": "PELICAN"})
            thread = {"thread_id": first.structured_content["thread_id"]}
            assert "Done." in (await client.call_tool("appliance-reply", thread | {"prompt": "more"})).content[0].text
            assert (await client.call_tool("appliance-reply", {"thread_id": "other", "prompt": "more"})).is_error

            sleeping = asyncio.create_task(client.call_tool("shell", {"command": f"sleep {marker}"}))
            async with asyncio.timeout(30):
                while not running(marker):
                    await asyncio.sleep(0.02)
                sleeping.cancel()
                while running(marker):
                    await asyncio.sleep(0.02)

    asyncio.run(use())
    assert [file.name for file in user.workspace.iterdir()] == ["yes.txt"]
    assert "PELICAN" in json.dumps(provider.requests[-1])


def test_an_mcp_client_cannot_approve_its_own_call(user):
    async def use():
        async with mcp_client(user) as client:
            writing = {"path": "a", "content": "x"}
            return [await client.call_tool("file_write", writing | extra) for extra in ({}, {"approved": True})]

    plain, claimed = asyncio.run(use())
    assert (plain.structured_content["decision"], claimed.is_error) == ("unanswered", True)
    assert not list(user.workspace.iterdir())
