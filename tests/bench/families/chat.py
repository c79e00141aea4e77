"""Hosted chat through the front door, with policy and the record on."""

import functools
import re
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median, quantiles

from tests.bench.measuring import Result, alternate
from tests.e2e.chat_driving import FULL_ACCESS, Chat, bash, calls, chat_in
from tests.e2e.driving import Org, Workspace
from tests.e2e.web_driving import CONSOLE

TOKEN_MILLISECONDS, CALL_MILLISECONDS = 20, 50
TURNS, WORKSPACES, CALLS = 50, 10, 10


@functools.cache
def bench(lab):
    return chat_in(Org(lab))


def _delays(thread, words, pause, before=()):
    """For each word, the milliseconds from the stand-in to the end of the stream that the page reads."""
    url, seen, delays = f"{CONSOLE}/v1/{thread.chat.base}/{thread.path}/view", set(), []
    with thread.chat.person.begin("GET", url) as reply:
        turn = thread.start(f"lab:stamp lab:words={words} lab:pause={pause} {calls(*before)}", **FULL_ACCESS)
        for line in reply:
            now, stamps = time.monotonic(), set(re.findall(rb"@([0-9.]+);", line))
            delays += [(now - float(stamp)) * 1000 for stamp in stamps - seen]
            seen |= stamps
            if b'"turn_end"' in line:
                break
    ran = thread.finish(turn)
    assert (ran.turn["status"], len(delays)) == ("completed", words), ran.turn
    assert [call["detail"] for call in ran.calls] == ["42"] * len(before), ran.calls
    return delays


def token(lab):
    delays = _delays(bench(lab).thread(), 500, 0.02)
    note = f"99th percentile {quantiles(delays, n=100)[98]:.1f} ms"
    return Result(delays, [TOKEN_MILLISECONDS], "ms", f"a budget of {TOKEN_MILLISECONDS} ms", 1.0, note=note)


def tool(lab):
    chat = bench(lab)
    folder = chat.folder({"file": "42\n"})

    def each_call(call, expected, **settings):
        thread = chat.thread(workspace=folder, **FULL_ACCESS, **settings)
        plain, ran = thread.run("hello"), thread.run(calls(*[call] * CALLS))
        assert [each["detail"] for each in ran.calls] == [expected] * CALLS, [each["detail"] for each in ran.calls]
        return (ran.turn["duration_ms"] - plain.turn["duration_ms"]) / CALLS

    sides = {
        "a command": lambda: each_call(bash("cat file"), "42"),
        "a confined command": lambda: each_call(bash("cat file"), "42", sandbox_mode="workspace-write"),
        "a read": lambda: each_call(("read", {"path": "file"}), "1\t42"),
    }
    samples = alternate(*sides.values(), rounds=7, warm_up=1)
    note = ", ".join(f"{name} {median(taken):.1f} ms" for name, taken in zip(sides, samples, strict=True))
    return Result(samples[0], [CALL_MILLISECONDS], "ms", f"a budget of {CALL_MILLISECONDS} ms", 1.0, note=note)


def turns(lab):
    first = bench(lab)
    made = [first.person.api("POST", "orgs/-/workspaces", {"name": f"many{n}"}) for n in range(WORKSPACES)]
    chats = [Chat(first.person, Workspace(first.org, each)) for each in made]
    threads = [chats[number % WORKSPACES].thread() for number in range(TURNS)]

    def one(number):
        # One person may have only so many changes under way at an instant.
        time.sleep(number * 0.05)
        return _delays(threads[number], 200, 0.05, [bash("echo 42")])

    with ThreadPoolExecutor(TURNS) as pool:
        delays = [delay for each in pool.map(one, range(TURNS)) for delay in each]
    memory = lab.run("for p in $(pgrep -u appliance-chat); do grep ^Pss: /proc/$p/smaps_rollup; done").stdout
    megabytes = sum(map(int, memory.split()[1::3])) / 1024
    for chat in chats:
        first.org.cli(f"ws rm {chat.workspace.name} --yes")
    note = f"all {TURNS} completed; 99th percentile {quantiles(delays, n=100)[98]:.0f} ms; {megabytes:.0f} MB in all"
    return Result(delays, [TOKEN_MILLISECONDS], "ms", f"a budget of {TOKEN_MILLISECONDS} ms", 1.0, note=note)


BENCHMARKS = {"chat.token": token, "chat.tool": tool, "chat.turns": turns}
