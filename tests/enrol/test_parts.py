"""The code, the spool's lock, and what each system is given to start the agent."""

import os
import plistlib
import socket
import subprocess
import threading
from xml.etree import ElementTree

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.enrol import autostart, environment, minding
from appliance.enrol.code import new_code, parse_code
from appliance.enrol.home import GOVERNED, Home, Running, Standing
from appliance.enrol.spool import InUse, Spool
from appliance.errors import Invalid
from appliance.wire.computer import Profile

FINGERPRINTS = st.none() | st.binary(min_size=32, max_size=32).map(lambda raw: raw.hex(":").upper())
RUNNING = Running(1, {"git": 1, "control": 2}, "s" * 32, "/Zoë's/gh.sock", "password", "countersign")


@pytest.fixture
def home(tmp_path, monkeypatch):
    folder = tmp_path / 'Zoë & "Ø" 100% $HOME'
    (folder / "computer").mkdir(parents=True)
    monkeypatch.setattr(os, "environ", {"HOME": str(folder), "PATH": os.environ["PATH"]})
    monkeypatch.setattr(autostart, "_succeeds", lambda *_: True)
    return Home(folder / "computer")


@given(FINGERPRINTS, st.integers(0, 200))
def test_a_code_outlasts_a_chat_but_no_slip(fingerprint, place):
    code = new_code(fingerprint)
    place %= len(code)
    assert parse_code(code).fingerprint == fingerprint
    assert parse_code(f"\ufeff `{code[:place].lower()}\r\n {code[place:]}`.") == parse_code(code)
    for slip in (code[:place], code[:place] + "AB"[code[place] == "A"] + code[place + 1 :], code + "é"):
        with pytest.raises(Invalid, match="mistyped"):
            parse_code(slip)


def test_one_agent_at_a_time_holds_the_spool(home):
    for _ in range(2):
        first = Spool(home.spool)
        with pytest.raises(InUse):
            Spool(home.spool)
        first.close()


@pytest.mark.parametrize("countersign", ["countersign", "guess"])
def test_a_stranger_on_the_agents_port_is_not_taken_for_it(home, countersign):
    def answer():
        with listener.accept()[0] as connection:
            connection.recv(100)
            connection.sendall(msgspec.json.encode(Standing(countersign, "1", None, False, 0)))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        home.write(msgspec.structs.replace(RUNNING, ports={"control": listener.getsockname()[1]}))
        threading.Thread(target=answer).start()
        assert bool(minding.ask(home)) == (countersign == RUNNING.countersign)


def test_the_agent_takes_the_members_proxy_and_never_its_own(home):
    os.environ["https_proxy"] = "http://me:pw@office.test:8080"
    home.remember_network()
    os.environ["https_proxy"] = RUNNING.proxy_url("git")
    home.remember_network()
    os.environ.update({"https_proxy": "", "NO_PROXY": "localhost", GOVERNED: "laptop"})
    home.remember_network()
    home.use_network()
    assert (os.environ["https_proxy"], "NO_PROXY" in os.environ) == ("http://me:pw@office.test:8080", False)


def test_the_members_own_git_settings_stay_and_a_name_from_the_host_stays_text(home, monkeypatch):
    def git(*words):
        asking = ["git", "-C", home.folder, *words]
        return subprocess.run(asking, env=variables, capture_output=True, text=True).stdout.strip()

    variables = os.environ | {"GIT_CONFIG_SYSTEM": str(home.gitconfig)}
    (home.folder / "system").write_text("[core]\nautocrlf = true\n")
    monkeypatch.undo()
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", str(home.folder / "system"))
    environment.keep_systems_git_settings(home)
    environment.write_settings(home, RUNNING, Profile("o", "d@a.test", '"\n[core]\npager = x', ["github.com"], None))
    assert [git("config", key) for key in ("core.autocrlf", "core.pager", "user.email")] == ["true", "", "d@a.test"]
    git("config", "--global", "user.email", "own@a.test")
    git("config", "--global", "url.git@github.com:.insteadOf", "https://github.com/")
    assert git("config", "user.email") == "own@a.test"
    assert git("ls-remote", "--get-url", "https://github.com/a/b") == "http://github.com/a/b"
    with pytest.raises(Invalid):
        environment.write_settings(home, RUNNING, Profile("o", "d@a.test", "", ['x"]\n[core]'], None))


def test_launchd_and_the_task_scheduler_get_the_folder_as_it_is(home):
    autostart.Launchd(home).install()
    (job,) = autostart.Launchd(home).folder.iterdir()
    assert plistlib.loads(job.read_bytes())["ProgramArguments"][-2:] == ["appliance.enrol", str(home.folder)]
    autostart.Launchd(home).remove()
    assert not job.exists()
    autostart.ScheduledTask(home).install()
    arguments = ElementTree.parse(home.folder / "task.xml").findtext(".//{*}Arguments")
    assert arguments.endswith(subprocess.list2cmdline([str(home.folder)]))
