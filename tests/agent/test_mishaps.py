"""Streams that are closed, full or stalled, signals at awkward moments, bytes that are not text, and a full disk."""

import json
import os
import resource
import signal
import subprocess
import threading
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from tests.agent.connections import Rpc
from tests.agent.driving import lines_of, running, wait_for
from tests.agent.scripted import Step, call

STREAM = ("agent", "exec", "--output-format", "stream-json")
FLOOD = ["x" * 1000] * 200


def ended(process):
    with process:
        try:
            stdout, stderr = process.communicate(timeout=60)
        finally:
            process.kill()
    assert "Traceback" not in stderr
    return process.returncode, stdout, stderr


def test_output_that_cannot_be_written_stops_the_run(user, provider):
    provider.says(Step("Hello", hold=threading.Event()))
    with Path("/dev/full").open("w") as full:
        status, _, stderr = ended(user.spawn(*STREAM, "go", stdout=full))
    assert (status, stderr) == (1, "Error: cannot write to standard output: No space left on device\n")


def test_closed_streams_are_empty_ones(user):
    assert ended(user.spawn(*STREAM, "go", "-", preexec_fn=partial(os.closerange, 0, 2))) == (0, "", "")


def test_a_reader_that_stalls_holds_up_neither_the_work_nor_a_signal(user, provider):
    marker = f"300.{time.monotonic_ns()}"
    provider.says(Step(FLOOD, [("bash", {"command": f"sleep {marker}"})]))
    with user.spawn(*STREAM, "--auto", "go") as process:
        try:
            wait_for(lambda: running(marker))
            process.terminate()
            assert process.wait(30) == 143
        finally:
            process.kill()
    wait_for(lambda: not running(marker), 5)


def test_a_slow_reader_of_a_non_blocking_pipe_gets_everything(user, provider):
    provider.says(Step(FLOOD, [("read", {"path": "a"})]))
    with user.spawn(*STREAM, "--plan", "go", preexec_fn=partial(os.set_blocking, 1, False)) as process:
        wait_for(lambda: len(provider.requests) == 2)
        lines = lines_of(process.stdout.read())
    assert "".join(line["content"] for line in lines if line["type"] == "content") == "".join(FLOOD) + "Done."


@pytest.mark.parametrize("prompt", ["go", "-"])
def test_a_signal_at_the_start_still_ends_the_stream(user, provider, prompt):
    def catches_sigterm():
        with Path(f"/proc/{process.pid}/status").open() as status:
            return int(next(line for line in status if line.startswith("SigCgt")).split()[1], 16) >> 14 & 1

    provider.says(Step("Hello", hold=threading.Event()))
    with user.spawn(*STREAM, prompt) as process:
        wait_for(catches_sigterm)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert lines_of(process.stdout.read())[-2]["meta"]["termination_reason"] == "canceled"


def test_bytes_that_are_not_text(user, provider):
    (user.workspace / "caf\udce9").mkdir()
    assert "not UTF-8" in user.stream("-C", "caf\udce9", "go", status=1)[0]["error"]
    user.stream("--append-system-prompt", "caf\udce9", "go")
    assert "caf?" in json.dumps(provider.requests)
    (user.workspace / "prompt").write_bytes(b"caf\xe9")
    with (user.workspace / "prompt").open() as prompt:
        status, stdout, _ = ended(user.spawn(*STREAM, "-", stdin=prompt))
    assert (status, lines_of(stdout)[0]["error"]) == (1, "standard input is not UTF-8 text; save it as UTF-8")


def test_a_disk_that_fills_ends_the_run_and_the_thread_goes_on(user, provider):
    provider.says(Step(FLOOD))
    small = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (600_000, 600_000))
    status, stdout, _ = ended(user.spawn(*STREAM, "FIRST", preexec_fn=small))
    assert (status, lines_of(stdout)[-2]["meta"]["error"][:19]) == (1, "cannot keep threads")
    user.stream("--continue", "second")
    assert "FIRST" in json.dumps(provider.requests[-1])


def test_a_server_outlasts_a_full_disk_and_a_folder_that_is_gone(user, provider):
    provider.says(Step("Hello", hold=(hold := threading.Event())))
    (folder := user.workspace / "gone").mkdir()
    with user.server() as api:
        server, thread = psutil.Process(api.process.pid), api.thread(workspace="gone")
        api.turn(thread)
        api.events(thread, "item.delta")
        server.rlimit(psutil.RLIMIT_FSIZE, (1, psutil.RLIM_INFINITY))
        hold.set()
        assert "turn.completed" not in api.get(f"{thread}/events").text
        api.call("GET", thread, status=503)
        server.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)
        assert api.events(thread)[-1]["payload"]["turn"]["status"] == "interrupted"
        folder.rmdir()
        api.call("PATCH", thread, {"mode": "plan"}, 400)
        assert api.call("PATCH", thread, {"title": "Old", "archived": True})["archived"]
        api.call("POST", "/v1/threads", {"settings": {"mode": "plan"}}, 400)


def test_exec_goes_on_with_what_was_said_but_not_with_the_posture_of_another_interface(user, provider):
    with user.spawn("agent", "app-server", "--stdio") as process:
        server = Rpc(process)
        server.call("prompt/run", prompt="FIRST", auto_approve=True)
        server.call("thread/start")
    provider.says(call("write", path="a", content=""))
    user.stream("--continue", "--allowed-tools", "write", "second", status=3)
    assert "FIRST" in json.dumps(provider.requests[-1])
    assert not (user.workspace / "a").exists()


def test_an_editors_server_does_not_wait_on_a_file(user):
    status, _, stderr = ended(user.spawn("agent", "serve", "--acp", stdin=subprocess.DEVNULL))
    assert (status, "with a pipe" in stderr) == (1, True)


def test_one_unreadable_file_of_instructions_leaves_the_other(user, provider):
    (user.home / "AGENTS.md").write_bytes(b"caf\xe9")
    (user.workspace / "AGENTS.md").write_text("USE TABS")
    assert "was left out" in user.run("agent", "exec", "go").stderr
    assert "USE TABS" in json.dumps(provider.requests)


@pytest.mark.parametrize("setting", [("providers.my server.model", "m"), ("providers.a.base_url", "https://me:pw@h")])
def test_a_provider_that_could_never_be_used_is_not_saved(user, setting):
    user.run("agent", "config", "set", *setting, status=1)
    assert not (user.home / "config.toml").exists()
