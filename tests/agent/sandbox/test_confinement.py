import os
import select
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from appliance.agent.config import Config
from appliance.agent.executor import Command, Confinement
from appliance.agent.sandbox import ways
from appliance.errors import Invalid, Unavailable
from tests.agent.sandbox.conftest import WAYS
from tests.agent.sandbox.site import KEY, WRITING
from tests.agent.scripted import Step, call

every_way = pytest.mark.parametrize("way", WAYS, indirect=True)
PYTHON = f"{sys.executable} -IS -c"


@every_way
def test_only_the_workspace_and_temporary_files_can_be_changed(site, way):
    kept = site.put(site.outside / "kept", "kept")
    before = kept.stat()
    allowed = ["echo a > new", "mkdir -p d/e; mv new d/e", "echo a > $TMPDIR/t; mv $TMPDIR/t .", f"cat {kept}"]
    changes = ["echo a >", "rm", "chmod 777", "touch", "truncate -s0", "mv t", "chown $(id -u)"]
    refused = [f"{change} {kept}" for change in changes] + [
        f"mkdir {site.outside}/d",
        f"ln -s {kept} soft; echo a > soft",
        f"ln {kept} hard; echo a > hard",
        f"exec 3<{kept}; echo a > /proc/self/fd/3",
        f"""{PYTHON} "import os; os.open('{kept}', os.O_RDONLY | os.O_TRUNC)" """,
        f"""{PYTHON} "import os; os.fchmod(os.open('{kept}', os.O_RDONLY), 0)" """,
        f"""{PYTHON} "import os; os.setxattr('{kept}', 'user.a', b'')" """,
    ]
    assert site.succeeding(allowed + refused) == allowed
    assert (kept.read_text(), kept.stat().st_ctime_ns) == ("kept", before.st_ctime_ns)
    assert (site.root / "d/e/new").read_text() == "a\n"


@every_way
def test_read_only_changes_nothing_and_says_why(site, way):
    site.put("file", "old")
    finished = site.run("cat file; cat <<<a > $TMPDIR/t && echo new > file", Confinement("read-only"))
    assert (finished.stdout, finished.status, (site.root / "file").read_text()) == ("old", 1, "old")
    assert "read-only sandbox" in finished.denied
    assert site.run("exit 3").denied == ""


def test_files_behave_as_they_do_outside(site, way):
    script = """
        umask 027; mkdir -p a/b; echo 1 > a/f; echo 2 >> a/f; ln a/f a/hard; ln -s f a/soft; echo 3 >> a/soft
        ln -s made a/dangling; echo 4 > a/dangling; (cd a/b; echo 5 > ../up); mv a/b a/c/ ; mv -n a/up a/f
        printf '#!/bin/sh\\necho ran' > s; chmod 751 s; ./s; touch -d @1000 s; cp -a s t; install -m 640 s u
        mkfifo p; (echo piped > p &); cat p; rm p; (echo logged > /dev/stderr) 2> log; echo out > /dev/stdout
        tar cf x.tar a; mkdir x; tar xf x.tar -C x; rm x.tar; sed -i s/1/one/ a/f; truncate -s 2 u; rmdir a/c/
        mkdir a; rmdir a; rm missing; echo > a; echo > missing/f; mv a a/in; (set -C; echo > s); mkdir /usr /
        (exec 3<>gone; rm gone; echo nameless > /dev/fd/3; cat <&3)
        touch -h -d @5 a/soft; cat a/f log; stat -c %Y s t a/soft; find . -printf '%p %y %m %n %l\\n' | sort
    """
    expected = site.run(f"exec 2>&1; mkdir 1; cd 1; {script}", Confinement("danger-full-access")).stdout
    assert "ran\npiped\nout\n" in expected
    assert site.run(f"exec 2>&1; mkdir 2; cd 2; {script}").stdout == expected


@pytest.mark.parametrize("way", ["bwrap", "landlock", "mounts"], indirect=True)
@pytest.mark.parametrize("at_home", [False, True])
def test_credentials_are_hidden(site, way, at_home):
    names = [".appliance/keys", ".ssh/id", ".aws/credentials", ".netrc", ".config/appliance/sign-in.json", "mine/a"]
    for name in names:
        site.put(site.home / name, "secret")
    site.put(site.home / ".config/plain", "plain")
    site.config = Config(sandbox_hidden=["~/mine"])
    site.root = site.home if at_home else site.root
    tries = f"cat {' '.join(names)}; mv .config c; mv .ssh s; ln .netrc n; cat c/appliance/* s/* n; cat 0<>.netrc"
    assert site.run(f"cd; {tries}; echo >> .netrc; echo > .ssh/id; cat .config/plain").stdout == "plain"
    assert {(site.home / name).read_text() for name in names} == {"secret"}


def test_a_command_gets_only_named_variables_and_no_key(site, monkeypatch):
    for name, value in {"OTHER": "1", "MY_A": "2", "MY_KEY": f"Bearer {KEY}", "LANG": "C"}.items():
        monkeypatch.setenv(name, value)
    site.config = Config(sandbox_env=["MY_*"])
    for confinement in (WRITING, Confinement("danger-full-access")):
        printed = site.run("echo $OTHER,$MY_A,$MY_KEY,$LANG,$A,$B", confinement, env={"A": "3", "B": KEY}).stdout
        assert printed == ",2,,C,3,\n"


@every_way
def test_other_processes_variables_cannot_be_read(site, way):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"PLANTED": KEY}) as other:
        line = f"cat /proc/{other.pid}/environ /proc/self/environ"
        assert KEY in site.run(line, Confinement("danger-full-access")).stdout
        seen = site.run(line).stdout
    assert KEY not in seen
    assert "PATH=" in seen


@every_way
@pytest.mark.parametrize("network", [False, True])
def test_no_socket_leads_out_but_the_network_if_it_is_allowed(site, way, network):
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(str(site.outside / "s"), family=socket.AF_UNIX) as named,
        socket.create_server(f"\0{site.top}", family=socket.AF_UNIX) as abstract,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        targets = [(int(s.family), int(s.type), s.getsockname()) for s in (tcp, named, abstract, udp)]
        site.put(
            "dial.py",
            f"import _socket\nfor *kind, address in {targets}:\n"
            "  try: s = _socket.socket(*kind); s.connect(address); s.send(b'.')\n  except OSError: pass\n"
            "_socket.socketpair()",
        )
        assert site.run(f"{sys.executable} -IS dial.py", Confinement("workspace-write", network)).status == 0
        reached = select.select([tcp, named, abstract, udp], [], [], 0)[0]
        # Nothing but Landlock can part abstract sockets from the network.
        assert reached == ([] if not network else [tcp, abstract, udp] if way == "mounts" else [tcp, udp])


def test_more_folders_can_be_made_writable(site, way):
    site.config = Config(sandbox_writable=[str(site.outside), "~/.appliance"])
    lines = [f"echo > {site.outside}/a", f"echo > {site.state}/a"]
    assert site.succeeding(lines) == lines[:1]
    assert site.succeeding(lines, Confinement("read-only")) == []
    site.config = Config(sandbox_writable=["cache"])
    with pytest.raises(Invalid, match="sandbox_writable has cache"):
        site.run(":")


def test_caches_can_be_written_and_archives_of_other_owners_unpacked(site, way):
    site.sh("echo > a; tar cf a.tar --owner=1234 a")
    line = 'set -e; tar xf a.tar; mkdir -p "$UV_CACHE_DIR" "$GOCACHE" "${npm_config_cache:-$HOME/.npm/own}"'
    assert site.run(line).status == 0
    (site.home / ".npm").mkdir()
    site.config = Config(sandbox_writable=["~/.npm"])
    assert site.run(line).status == 0
    assert (site.home / ".npm/own").is_dir()


def test_a_workspace_in_tmp_is_guarded_and_temporary_files_last(site, way, tmp_path):
    site.root = tmp_path / "work"
    site.put(".appliance/config.toml", "old")

    async def work(executor):
        await executor.run(Command("echo a > $TMPDIR/t; echo > .appliance/config.toml; echo > ../out", WRITING, 60))
        return await executor.run(Command("cat $TMPDIR/t .appliance/config.toml > both; cat both", WRITING, 60))

    assert site.using(work).stdout == "a\nold"
    assert not (tmp_path / "out").exists()


def test_a_bubblewrap_that_cannot_launch_gives_way_to_landlock(site, monkeypatch):
    assert site.using(lambda executor: executor.sandbox()) == "linux-bwrap"
    for folder, expected in ((site.root, "linux-bwrap"), (site.outside, "linux-landlock")):
        site.put(folder / "bwrap", "#!/bin/sh\nexit 1").chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
        assert site.using(lambda executor: executor.sandbox()) == expected
    assert site.succeeding(["echo > a", f"echo > {site.outside}/a"]) == ["echo > a"]


def test_with_no_sandbox_nothing_runs_unless_the_caller_knows(site, monkeypatch):
    monkeypatch.setattr(ways, "candidates", lambda places: iter([ways.Way("linux-bwrap", "/bin/false")]))
    assert site.using(lambda executor: executor.sandbox()) == "none"
    with pytest.raises(Unavailable, match="danger-full-access"):
        site.run("touch ran")
    assert not (site.root / "ran").exists()
    assert site.run("touch ran", Confinement("external-sandbox")).status == 0


def test_it_works_unprivileged_under_a_masked_proc(site):
    line = "echo a > made; mkdir .appliance; cat /proc/$AGENT/environ; setsid sleep 600 & cat made"
    driver = f"""if True:
        import asyncio, os, pathlib
        from appliance.agent.sandbox.executors import Config, open_executor
        from appliance.agent.executor import Command, Confinement
        async def main():
            async with open_executor(pathlib.Path("{site.root}"), Config(), pathlib.Path("{site.state}"), []) as it:
                done = await it.run(Command({line!r}, Confinement("workspace-write"), 60, dict(AGENT=str(os.getpid()))))
                print(os.getuid(), await it.sandbox(), it._way.own_proc, done.stdout)
        asyncio.run(main())"""
    masked = ["bwrap", "--unshare-user", "--uid", "1000", "--dev-bind", "/", "/", "--tmpfs", "/proc/irq"]
    printed = subprocess.check_output([*masked, sys.executable, "-c", driver], cwd=Path(__file__).parents[3], text=True)
    assert printed.split() == ["1000", "linux-bwrap", "False", "a"]
    assert os.listdir(site.root) == ["made"]  # noqa: PTH208


def test_the_agent_works_in_the_users_home_without_showing_its_own(user, provider):
    user.workspace = user.home.parent
    (user.home / "note").write_text("planted")
    provider.says(call("bash", command="cat .appliance/note; echo made > file"), Step("Done."))
    user.stream("--auto", "go")
    assert "planted" not in provider.results()[0]
    assert (user.workspace / "file").read_text() == "made\n"
