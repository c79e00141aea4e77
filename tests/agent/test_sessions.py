"""The hooks around turns and sessions, however each interface ends."""

import asyncio
import json
import signal
import threading
import time

import pytest

from appliance.agent import sessions
from appliance.agent.local import Computer, open_runtime
from tests.agent.connections import Rpc
from tests.agent.driving import running, wait_for
from tests.agent.scripted import Step
from tests.agent.terminal.typing_at import conversing

WHOLE = ["session_start", "turn_end interrupted", "session_end interrupted"]


def hooks(command, *events, more=""):
    return "".join(f"[[hooks.hooks]]\nevent = '{event}'\ncommand = '{command}'\n{more}\n" for event in events)


NOTING = hooks("echo $APPLIANCE_EVENT $APPLIANCE_STATUS >> seen", "session_start", "turn_end", "session_end")


def seen(user):
    return (user.workspace / "seen").read_text().splitlines()


def _stdio(client):
    client.send("prompt/run", prompt="go")


def _acp(client):
    client.call("initialize", protocolVersion=1)
    session = client.call("session/new", cwd=".", mcpServers=[])["sessionId"]
    client.send("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "go"}])


def _mcp(client):
    client.call("initialize", protocolVersion="2024-11-05", capabilities={}, clientInfo={"name": "a", "version": "1"})
    print(json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}), file=client.process.stdin)
    client.send("tools/call", name="appliance", arguments={"prompt": "go"})


def surfaces(user):
    batches = map(json.loads, (user.home / "telemetry" / "dryrun.jsonl").read_text().splitlines())
    return [(batch["surface"], batch["events"][-1]["exit_class"]) for batch in batches]


@pytest.fixture
def stalled(user, provider):
    """Its turn never ends. Telemetry is on, since it too must outlast each way of ending."""
    user.configure(f"telemetry = true\n{NOTING}")
    provider.otherwise = Step("wait", hold=threading.Event())
    return user


@pytest.mark.parametrize(
    ("words", "begin", "number", "status", "surface"),
    [
        ("exec go", lambda _: None, signal.SIGINT, 130, "exec"),
        ("app-server --stdio", _stdio, signal.SIGHUP, -signal.SIGHUP, "app-server"),
        ("serve --acp", _acp, None, 0, "serve"),
        ("serve --mcp", _mcp, signal.SIGTERM, -signal.SIGTERM, "mcp-server"),
    ],
)
def test_a_process_that_is_stopped_in_a_turn_fires_each_hook(stalled, words, begin, number, status, surface):
    with stalled.spawn("agent", *words.split()) as process:
        try:
            begin(Rpc(process))
            wait_for(lambda: stalled.provider.requests, 60)
            process.send_signal(number) if number else process.stdin.close()
            assert process.wait(30) == status
        finally:
            process.kill()
        assert "Traceback" not in process.stderr.read()
    assert (seen(stalled), surfaces(stalled)) == (WHOLE, [(surface, "signal" if number else "clean")])


def test_a_server_has_one_session_for_each_thread(stalled, provider):
    provider.says("Done.", "Done.")
    with stalled.server() as api:
        first = api.thread()
        for _ in range(2):
            api.finished(first, api.turn(first))
        api.turn(api.thread())
        wait_for(lambda: len(provider.requests) == 3)
        api.process.terminate()
        assert api.process.wait(30) == -signal.SIGTERM
    assert seen(stalled)[:5] == ["session_start", *["turn_end completed"] * 2, *WHOLE[:2]]
    assert sorted(seen(stalled)[5:]) == ["session_end completed", "session_end interrupted"]
    assert surfaces(stalled) == [("app-server", "signal")]


def test_a_terminal_that_is_closed_fires_each_hook(stalled):
    with conversing(stalled) as terminal:
        terminal.enter("go")
        wait_for(lambda: stalled.provider.requests)
        terminal.process.send_signal(signal.SIGHUP)
        terminal.ended()
    assert (seen(stalled), surfaces(stalled)) == (WHOLE, [("tui", "signal")])


def test_each_run_of_a_thread_is_a_session_and_a_background_hook_has_its_say(user):
    user.configure(NOTING + hooks("sleep 0.2; touch late", "turn_end", more="background = true"))
    user.run("agent", "exec", "--auto", "go")
    assert (user.workspace / "late").exists()
    user.run("agent", "exec", "--continue", "more")
    assert seen(user) == ["session_start", "turn_end completed", "session_end completed"] * 2


def test_a_hook_that_hangs_does_not_hold_up_an_ending(stalled, provider, monkeypatch, caplog):
    async def run():
        async with open_runtime(Computer(stalled.home, stalled.workspace), "exec") as runtime:
            turn = runtime.start_turn(runtime.create_thread({}).id, "go")
            async for event in runtime.follow(turn):
                if event["event"] == "item.delta":
                    runtime.interrupt(turn.thread_id, turn.id)
            return runtime.detail(turn.thread_id)

    marker = f"3000.{time.monotonic_ns()}"
    stalled.configure(hooks(f"sleep {marker}", "turn_end", "session_end", more="timeout_secs = 3600"))
    monkeypatch.setattr("os.environ", stalled.env)
    monkeypatch.setattr(sessions, "ENDING_SECONDS", 0.3)
    detail = asyncio.run(run())
    assert detail["turns"][0].status == "interrupted"
    assert "were stopped" in detail["items"][-1].detail and "were stopped" in caplog.text
    assert not running(marker)
