import json
import re
import shlex
import signal
import subprocess
import threading

import psutil

from tests.agent.driving import APPLIANCE, wait_for
from tests.agent.scripted import Step, call
from tests.agent.terminal.typing_at import conversing

ASKS = "[n]o:"
DONE = "cached), "


def last_said(provider):
    return json.dumps(provider.requests[-1]["messages"][-1])


def test_a_person_plans_approves_and_comes_back(user, provider):
    (user.workspace / "a.py").write_text("x = 1\n")
    count = call("bash", command="echo ran >> count")
    provider.says("Set **x** to 2.", call("edit", path="a.py", old_string="1", new_string="2"), count, count)
    provider.says(call("bash", command="touch unwanted"), "All done.")
    with conversing(user, "--plan") as terminal:
        assert re.search(r"Sandbox: linux-\w+, workspace-write", terminal.text)
        terminal.paste("Plan this:\r/exit\rand that")
        terminal.shows("and that")
        assert not provider.requests
        terminal.press("\r")
        terminal.shows("/go carries out the plan")
        assert "Plan this:\\n/exit\\nand that" in last_said(provider)
        assert "edit" not in [tool["name"] for tool in provider.requests[0]["tools"]]
        assert "100 in (40 cached), 10 out" in terminal.text
        terminal.enter("/go")
        for expected in ("Make this change?", "│ -x = 1", "│ +x = 2", "Rule: write (baseline)", ASKS):
            terminal.shows(expected)
        assert (user.workspace / "a.py").read_text() == "x = 1\n"
        terminal.answer("y")
        for expected in ("│ echo ran >> count", "Remember: allows this exact command", ASKS):
            terminal.shows(expected)
        terminal.answer("r")
        terminal.shows("│ touch unwanted")
        terminal.shows(ASKS)
        terminal.answer("n")
        terminal.shows("500 in (200 cached)")
        files = {file.name: file.read_text() for file in user.workspace.iterdir() if file.is_file()}
        assert files == {"a.py": "x = 2\n", "count": "ran\nran\n"}
        terminal.press("\x04")
        assert terminal.ended() == 0
        thread_id = re.search(r"--resume (\w+)", terminal.text)[1]

    with conversing(user, "--continue") as terminal:
        terminal.shows("All done.")
        for line, expected in {
            "/help": "Start a new line",
            "/usage": "600 in (240 cached), 60 out, 0 written",
            "/posture loose": "the postures are",
            "/posture Auto-Review": "The posture is Auto-Review.",
            "/model other-model": "other-model of anthropic",
            "/nonsense": "there is no command /nonsense",
            "/compact": "tokens to",
            "/usage all": "takes nothing after it",
            "/plan": "Plan mode is on",
            "/new": "/help lists",
            "/etc/hosts is a path": "100 in (40",
            "/threads": thread_id[:12],
            f"/threads {thread_id[:12]}": f"Going on with {thread_id}",
        }.items():
            terminal.enter(line)
            terminal.shows(expected)
            if line == "/compact":
                terminal.shows(" s · ")
        assert (provider.requests[-1]["model"], len(provider.requests[-1]["messages"])) == ("other-model", 1)
        terminal.enter("/exit")
        assert terminal.ended() == 0


def test_only_what_is_typed_at_a_question_answers_it(user, provider):
    hold = threading.Event()
    provider.says(Step("Wait for it", [("bash", {"command": "touch made"})], hold=hold))
    with conversing(user) as terminal:
        terminal.enter("Go")
        terminal.shows("Wait for it")
        terminal.press("Y")
        terminal.shows("Y")
        hold.set()
        terminal.shows(ASKS)
        terminal.press("\r")
        terminal.shows("That did not answer")
        terminal.paste("y\r")
        terminal.shows("Pasted text cannot answer")
        terminal.press("y\ry\r")  # A paste, in a terminal that does not mark one.
        terminal.shows("That did not answer")
        assert not (user.workspace / "made").exists()
        terminal.answer("y")
        terminal.shows(DONE)
        assert (user.workspace / "made").exists()
        terminal.press("\r")
        wait_for(lambda: "Yy\\ny\\ny" in last_said(provider))


def test_a_turn_can_be_steered_and_stopped(user, provider):
    def sleepers():
        return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", "61.25"]]

    hold, sleep = threading.Event(), call("bash", command="echo sta''rted; sleep 61.25")
    provider.says(Step("Thinking aloud", hold=hold, thinking="Tabs or spaces?"), sleep, sleep)
    with conversing(user, "--posture", "full-access") as terminal:
        terminal.enter("Go")
        terminal.shows("Reasoning: Tabs or spaces?")
        terminal.shows("Thinking aloud")
        terminal.enter("Use tabs")
        terminal.shows("waits for the next step")
        hold.set()
        terminal.shows("started")
        assert "Use tabs" in last_said(provider)
        wait_for(sleepers)
        terminal.press("\x03")
        terminal.shows("Interrupted")
        wait_for(lambda: not sleepers())
        terminal.enter("Again")
        wait_for(sleepers)
        terminal.process.send_signal(signal.SIGHUP)
        assert terminal.ended() == 0
        wait_for(lambda: not sleepers())


def test_nothing_from_a_model_or_a_tool_acts_on_the_terminal(user, provider):
    codes = "\x1b]52;c;aGk=\x07 \x1b[2J \x9b2J \x1bP+q\x1b\\ \u202e \x08"
    (user.workspace / "codes").write_text(codes)
    reply = f"{codes} &#27;[2J &#x202e; [red]markup[/red] <T> [link](https://example.com/real)\n\n```\n{codes}\n```\n"
    provider.says(Step(reply, [("bash", {"command": "cat codes # \u200b\u202e\r\ntrue"})]), Step(codes, status=400))
    with conversing(user) as terminal:
        terminal.enter("Go")
        for expected in ("cat codes # \\u200b\\u202e\\r", "│ true", ASKS):
            terminal.shows(expected)
        terminal.answer("y")
        for expected in ("\\x1b]52", "Error:", DONE):
            terminal.shows(expected)
    assert all(each in terminal.text for each in ("[red]markup[/red]", "<T>", "https://example.com/real"))
    assert not re.search("\x1b[^[]|\x1b\\[2J|[\x07\x9b\u202e\u200b]", terminal.raw)


def test_a_folders_hooks_run_only_once_they_are_trusted(user):
    (user.workspace / ".appliance").mkdir()
    hooks = '[[hooks]]\nevent = "session_start"\ncommand = "touch hooked"\n'
    (user.workspace / ".appliance/hooks.toml").write_text(hooks)
    with conversing(user) as terminal:
        for letter, trusted in ("n", False), ("y", True):
            terminal.shows("│ touch hooked")
            terminal.shows(ASKS)
            terminal.answer(letter)
            terminal.shows("They ")
            terminal.enter("Go")
            terminal.shows(DONE)
            assert (user.workspace / "hooked").exists() == trusted
            terminal.enter("/new")


def test_what_is_missing_is_named(user):
    assert "appliance agent exec" in user.run("agent", status=2).stderr
    assert "after the command" in user.run("agent", "--plan", "exec", "Go", status=2).stderr
    del user.env["ANTHROPIC_API_KEY"], user.env["ANTHROPIC_BASE_URL"]
    with conversing(user, ready="there is no key for anthropic") as terminal:
        assert terminal.ended() == 1
        assert "appliance agent config" in terminal.text


def test_a_long_reply_scrolls_like_ordinary_output(user, provider, tmp_path):
    """tmux is the terminal, so that its scrollback can be read."""
    items, code = [f"item {n}" for n in range(30)], [f"line_{n} = {n}" if n % 7 else "" for n in range(1, 60)]
    reply = "Start\n\n" + "".join(f"- {item}\n" for item in items) + "\n```python\n" + "\n".join(code) + "\n```\nEnd"
    provider.says(Step(re.findall(r"(?s).{1,5}", reply)))

    def tmux(*words):
        command = ["tmux", "-u", "-S", tmp_path / "s", *words]
        return subprocess.check_output(command, env=user.env | {"LANG": "C.UTF-8"}, cwd=user.workspace, text=True)

    def shown(text):
        return wait_for(lambda: text in (found := tmux("capture-pane", "-p", "-S", "-")) and found)

    tmux("new-session", "-d", "-x", "80", "-y", "15", shlex.join([*APPLIANCE, "agent"]))
    try:
        shown("/help lists")
        tmux("send-keys", "Go", "Enter")
        lines = [line.strip(" •") for line in shown(DONE).splitlines()]
    finally:
        tmux("kill-server")
    assert lines[lines.index("> Go") + 1 : lines.index("End")] == ["", "Start", "", *items, "", *code, ""]
