import asyncio

import pytest

from appliance.agent.config import Config
from appliance.agent.executor import Command, Confinement
from appliance.errors import Unavailable
from tests.agent.sandbox import stand_in
from tests.agent.sandbox.site import KEY, WRITING


@pytest.fixture
def service(site, tmp_path, monkeypatch):
    with stand_in.StandIn(tmp_path) as server:
        monkeypatch.setenv("OPEN_SANDBOX_API_KEY", stand_in.KEY)
        site.config = Config(sandbox_backend="opensandbox", sandbox_url=f"http://{server.address}", sandbox_env=["*"])
        yield server
        server.shutdown()


def test_commands_run_there_on_a_copy_that_is_kept_in_step(site, service):
    site.sh("git init -q; mkdir d; echo one > d/a; echo > gone; echo > ../outside/here")
    commit = "git add -A; git -c user.name=a -c user.email=a@example.test commit -qm there"
    first = f"cat d/a -; mv d e; rm gone; ln -s e/a l; echo 1 > s; chmod 755 s; {commit}; ls ../outside || exit 4"

    async def work(executor):
        assert await executor.sandbox() == "opensandbox"
        finished = await executor.run(Command(first, WRITING, 60, {"A": KEY}, stdin=b"in\n"))
        assert (finished.stdout, finished.status) == ("one\nin\n", 4)
        assert site.sh("git status -s; git log --format=%s; ls; cat l; stat -c %a s") == "there\ne\nl\ns\none\n755\n"
        await executor.write("e/a", b"two\n")
        await executor.remove("s")
        return await executor.run(Command("cat l; ls; echo $A$OPEN_SANDBOX_API_KEY.", WRITING, 60, {"A": KEY}))

    assert site.using(work).stdout == "two\ne\nl\n.\n"
    assert [asked["networkPolicy"]["defaultAction"] for asked in service.created] == ["deny"]
    assert service.alive == {}


def test_what_is_hidden_stays_here_and_what_is_protected_stays_there(site, service):
    site.root = site.home
    site.sh("git init -q; mkdir .ssh db; echo key > .ssh/id; echo old > db/a.lock; echo old > db/b")
    law = Confinement("workspace-write", protected=("*.lock",))
    line = "cat .ssh/id; mkdir .ssh; echo > .ssh/id; echo > .git/hooks/h; rm -r db; echo > b.lock; echo new > fine"

    async def work(executor):
        finished = await executor.run(Command(line, law, 60))
        assert (finished.stdout, finished.status) == ("", 1)
        assert "did not keep" in finished.denied
        assert (await executor.run(Command("echo > fine", Confinement("read-only"), 60))).denied
        return await executor.run(Command("cat db/a.lock fine; ls b.lock .git/hooks/h", law, 60))

    assert site.using(work).stdout == "old\nnew\n"
    assert site.sh("cat .ssh/id db/a.lock fine; ls b.lock db/b .git/hooks/h || :") == "key\nold\nnew\n"


def test_the_deadline_and_cancelling_end_the_sandbox(site, service):
    async def work(executor):
        assert (await executor.run(Command("sleep 600", WRITING, 0.05))).timed_out
        assert service.alive == {}
        running = asyncio.create_task(executor.run(Command("sleep 600", Confinement("workspace-write", True), 600)))
        while not running.done() and len(service.alive.get("s2", [])) < 2:
            await asyncio.sleep(0.02)
        running.cancel()
        await asyncio.wait([running])
        assert service.alive == {}

    site.using(work)
    assert "networkPolicy" not in service.created[1]


def test_a_refusing_service_is_an_error_and_nothing_runs_here(site, service, monkeypatch):
    monkeypatch.setenv("OPEN_SANDBOX_API_KEY", "wrong")
    for attempt in (lambda: site.run("touch ran"), lambda: site.using(lambda executor: executor.sandbox())):
        with pytest.raises(Unavailable, match="OpenSandbox service"):
            attempt()
    assert not (site.root / "ran").exists()
