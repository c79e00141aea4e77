import json
import signal
import subprocess
import threading
import time

import pytest

from tests.agent.driving import lines_of, running, wait_for
from tests.agent.scripted import KEY, Step, call


def of_type(lines, kind):
    return [line for line in lines if line["type"] == kind]


@pytest.mark.parametrize("api", ["anthropic", "openai"])
def test_it_mends_a_failing_test(user, provider, api):
    if api == "openai":
        user.use_openai()
    (user.workspace / "AGENTS.md").write_text("Run the tests with unittest.")
    (user.workspace / "sums.py").write_bytes(b"def add(a, b):\r\n    return a - b\r\n")
    test = "import unittest, sums\nclass T(unittest.TestCase):\n    def test(self): assert sums.add(2, 3) == 5\n"
    (user.workspace / "test_sums.py").write_text(test)
    check = call("bash", command="python3 -B -m unittest")
    provider.says(
        check,
        Step("I will look.", [("search", {"pattern": "def add"}), ("read", {"path": "sums.py"})]),
        call("edit", path="sums.py", old_string="a - b", new_string="a + b"),
        check,
        Step(["It is ", "mended."]),
    )

    lines = user.stream("--auto", "--", "--mend the test")

    assert [line["status"] for line in of_type(lines, "tool_result")] == ["error"] + ["success"] * 4
    assert "FAILED" in provider.results()[0]
    assert "OK" in provider.results()[-1]
    assert (user.workspace / "sums.py").read_bytes() == b"def add(a, b):\r\n    return a + b\r\n"
    assert subprocess.run(["python3", "-B", "-m", "unittest"], cwd=user.workspace).returncode == 0
    assert "Run the tests with unittest." in json.dumps(provider.requests[0])
    assert "--mend the test" in json.dumps(provider.requests[0])
    assert "".join(line["content"] for line in of_type(lines, "content")) == "I will look.It is mended."
    assert {line["schema"] for line in lines} == {"appliance.exec-stream"}
    facts = lines[-2]["meta"]
    assert (facts["input_tokens"], facts["cached_tokens"], facts["output_tokens"]) == (500, 200, 50)
    assert (facts["provider"], facts["termination_reason"]) == (api, "resolved")
    assert (facts["approval_posture"], facts["sandbox_posture"]) == ("full_access", "workspace-write")


def test_plain_it_answers_once_with_no_tools_saves_nothing_and_leaves_standard_input_alone(user, provider):
    provider.says(Step(["Forty", "-two"]))
    with user.spawn("agent", "exec", "what", "is it?") as process:
        assert process.wait(60) == 0
        assert process.stdout.read() == "Forty-two\n"
    assert "tools" not in provider.requests[0]
    assert provider.headers[0]["x-api-key"] == KEY
    assert not list(user.home.iterdir())

    user.run("agent", "exec", "Explain:", "-", stdin="\ufeffpiped text")
    assert provider.requests[1]["messages"][0]["content"][0]["text"] == "Explain:\n\npiped text"
    assert "give a prompt" in user.run("agent", "exec", stdin="ignored", status=2).stderr


def test_a_resumed_run_has_the_history_but_not_the_leave_to_act(user, provider):
    provider.says(call("write", path="a.txt", content="one"), "Written.")
    session = user.stream("--auto", "first task")[-2]["meta"]["session_id"]

    provider.says(call("write", path="a.txt", content="two"), "I need approval.")
    lines = user.stream("--continue", "second task", status=3)
    assert "first task" in json.dumps(provider.requests[-1])
    assert lines[-2]["meta"]["termination_reason"] == "approval_required"
    assert of_type(lines, "tool_result")[0]["side_effect_status"] == "none"
    assert (user.workspace / "a.txt").read_text() == "one"

    provider.says(call("write", path="a.txt", content="three"))
    summary = json.loads(user.run("agent", "exec", "--json", "--auto", "--resume", session[:10], "third").stdout)
    assert (summary["session_id"], summary["output"], summary["success"]) == (session, "Done.", True)
    assert (user.workspace / "a.txt").read_text() == "three"
    assert "no thread" in user.stream("--resume", "nothing", "go", status=1)[0]["error"]


def test_limits_and_lists_of_tools(user, provider):
    (user.workspace / "a.txt").write_text("hello")
    provider.otherwise = call("read", path="a.txt")
    lines = user.stream(
        "--allowed-tools", "READ,bash", "--disallowed-tools", "Bash", "--max-turns", "2", "go", status=1
    )
    assert [[tool["name"] for tool in request["tools"]] for request in provider.requests] == [["read"]] * 2
    assert lines[-2]["meta"]["termination_reason"] == "budget_exhausted"
    assert len(of_type(user.stream("--auto", "--max-tool-calls", "1", "go", status=1), "tool_result")) == 1

    provider.otherwise = call("bash", command="touch b.txt")
    assert len(of_type(user.stream("--allowed-tools", "bash", "go", status=3), "tool_result")) == 3
    assert not (user.workspace / "b.txt").exists()


def test_a_silent_provider_times_out(user, provider):
    user.configure("provider_timeout_secs = 0.5")
    provider.says(Step("Let me", hold=threading.Event()))
    assert user.stream("go", status=75)[-2]["meta"]["termination_reason"] == "timeout"


def test_a_failure_before_the_turn_still_ends_the_stream(user, provider):
    user.configure("sandbox_mod = 'read-only'")
    assert "sandbox_mod" in user.stream("go", status=1)[0]["error"]
    user.configure("")
    del user.env["ANTHROPIC_API_KEY"], user.env["ANTHROPIC_BASE_URL"]
    assert "appliance agent config key anthropic" in user.stream("go", status=1)[0]["error"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_the_whole_process_tree_and_the_thread_goes_on(user, provider, number):
    marker = f"300.{time.monotonic_ns()}"
    provider.says(call("bash", command=f"setsid sleep {marker} & sleep {marker}"))
    with user.spawn("agent", "exec", "--auto", "--output-format", "stream-json", "go") as process:
        wait_for(lambda: len(running(marker)) == 2)
        process.send_signal(number)
        lines = lines_of(process.communicate(timeout=30)[0])
    assert process.returncode == 128 + number
    assert lines[-2]["meta"]["termination_reason"] == "canceled"
    wait_for(lambda: not running(marker), 5)

    user.run("agent", "exec", "--continue", "and now?")
    assert "ended before this call's result" in provider.results()[0]


def test_a_key_reaches_no_command_output_model_or_file(user, provider):
    (user.workspace / ".env").write_text(f"BEFORE {KEY} AFTER")
    provider.says(call("bash", command="env; cat .env"), Step(["It is ", KEY[:9], KEY[9:20], KEY[20:], "!"]))
    lines = user.stream("--auto", f"my key is {KEY}")
    provider.says(Step(f"bad key {KEY}", status=401))
    refused = user.run("agent", "exec", "--auto", "go", status=1)

    assert "".join(line["content"] for line in of_type(lines, "content")) == "It is [redacted]!"
    assert "BEFORE [redacted] AFTER" in of_type(lines, "tool_result")[0]["output"]
    assert "ANTHROPIC_API_KEY" not in of_type(lines, "tool_result")[0]["output"]
    assert "bad key [redacted]" in refused.stderr
    stored = b"".join(file.read_bytes() for file in user.home.rglob("*") if file.is_file())
    assert "PLANTED" not in json.dumps([lines, provider.requests]) + stored.decode("latin-1")
