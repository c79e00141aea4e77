import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from appliance.agent.executor import Command, Confinement
from appliance.agent.sandbox.output import KEPT, MOST_STREAMED
from tests.agent.sandbox.site import WRITING


@pytest.fixture(params=["workspace-write", "danger-full-access"])
def mode(request):
    return request.param


@pytest.fixture
def tree():
    """Starts children that resist, and counts those alive."""

    class Tree:
        seconds = f"600.{int.from_bytes(os.urandom(4))}"
        line = f"trap '' TERM HUP; sleep {seconds} & (setsid env -i sleep {seconds} &); echo up"

        def alive(self):
            return sum(p.info["cmdline"] == ["sleep", self.seconds] for p in psutil.process_iter(["cmdline"]))

        def becomes(self, count):
            deadline = time.monotonic() + 30
            while self.alive() != count and time.monotonic() < deadline:
                time.sleep(0.02)
            return self.alive() == count

    return Tree()


def test_a_command_has_no_terminal_and_only_the_input_it_is_given(site, mode):
    finished = site.run("cat; test -t 0 || test -t 1 || : </dev/tty || echo none; exit 7", Confinement(mode))
    assert (finished.stdout, finished.status) == ("none\n", 7)
    assert site.run("wc -c", Confinement(mode), stdin=bytes(300_000)).stdout == "300000\n"


def test_a_background_child_neither_hangs_the_call_nor_outlives_it(site, way, tree):
    finished = site.run(tree.line)
    assert (finished.stdout, finished.timed_out, tree.alive()) == ("up\n", False, 0)


def test_the_deadline_ends_the_tree(site, tree):
    finished = site.run(f"{tree.line}; wait", seconds=0.3)
    assert (finished.timed_out, tree.alive()) == (True, 0)


def test_cancelling_ends_the_tree(site, mode, tree):
    async def work(executor):
        running = asyncio.create_task(executor.run(Command(f"{tree.line}; wait", Confinement(mode), 600)))
        assert await asyncio.to_thread(tree.becomes, 2)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running

    site.using(work)
    assert tree.alive() == 0


def test_killing_the_agent_ends_the_tree(site, mode, tree):
    driver = f"""if True:
        import asyncio, pathlib
        from appliance.agent.sandbox.executors import Config, open_executor
        from appliance.agent.executor import Command, Confinement
        async def main():
            async with open_executor(pathlib.Path("{site.root}"), Config(), pathlib.Path("{site.state}"), []) as it:
                await it.run(Command({tree.line!r} + "; wait", Confinement({mode!r}), 600))
        asyncio.run(main())"""
    variables = os.environ | {"TMPDIR": str(site.outside)}
    with subprocess.Popen([sys.executable, "-c", driver], cwd=Path(__file__).parents[3], env=variables) as agent:
        started = tree.becomes(2)
        agent.kill()
    assert started
    assert tree.becomes(0)


def test_long_output_keeps_its_ends_and_streams_only_so_much(site):
    streamed = []
    line = r"printf 'é\xff'; yes | head -c 20000000; echo end; kill -9 $$"
    finished = site.run(line, WRITING, on_output=streamed.append)
    assert finished.stdout.startswith("é\ufffdy\n")
    assert finished.stdout.endswith("y\nend\n")
    assert len(finished.stdout) < KEPT + 100
    assert MOST_STREAMED <= len("".join(streamed)) < 2 * MOST_STREAMED
    assert finished.status == 137
