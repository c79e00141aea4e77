"""The client on Windows CPython, under Wine, for a user with a space and accents in their name."""

import json
import shlex
import subprocess
from base64 import b64encode
from pathlib import Path

import pytest

from daemons.hostd import kernel
from tests.agent.scripted import KEY, Provider, call
from tests.e2e.client_driving import fingerprint
from tests.e2e.computer_driving import switch_on
from tests.e2e.driving import eventually
from tests.e2e.git_driving import DEV
from tests.e2e.test_models import give_keys
from tests.e2e.web_driving import CONSOLE, PASSWORD, Person
from tests.lab.wine import Windows

pytestmark = pytest.mark.long

FOLDER = "AppData/Local/appliance/computer"
CLIENTS = """
import json, os, re, urllib.request as web
body = {"model": "claude-haiku-4-5", "max_tokens": 9, "messages": [{"role": "user", "content": "ping" * 500_000}]}
url, key = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}
print(json.load(web.urlopen(web.Request(url, json.dumps(body).encode(), key)))["content"][0]["text"])
print(len(web.urlopen("http://windows.unlisted.test/bytes/3000000").read()))
proxy = re.search("proxy = (.*)", open(os.environ["GIT_CONFIG_SYSTEM"], encoding="utf-8").read())[1]
git = web.build_opener(web.ProxyHandler({"http": proxy}))
print(b"refs/heads/main" in git.open("http://github.com/REPO/info/refs?service=git-upload-pack").read())
raise SystemExit(7)
"""


@pytest.fixture(scope="module")
def windows(lab, tmp_path_factory):
    with Windows(lab, tmp_path_factory.mktemp("windows")) as running:
        yield running


@pytest.fixture(scope="module")
def enrolled(team, windows):
    give_keys(team, ["anthropic"])
    switch_on(team)
    code = team.json(f"computer code --member {DEV}")["code"]
    said = windows.run(*windows.appliance, "enrol", CONSOLE, code, "--yes")
    assert "not connected" not in said and "did not take" not in said
    return windows


def test_login_exec_and_ssh_through_the_tunnel(org, windows):
    email = f"owner@{org.name}.test"
    Person.invited(org, email)
    org.cli("policy set attach.enabled true --accept-risk")
    login = ("login", CONSOLE, "--email", email, "--password-stdin", "--fingerprint", fingerprint(org.lab))
    windows.run(*windows.appliance, *login, stdin=f"{PASSWORD}\r\n")
    windows.run(*windows.appliance, "ws", "create", "box")
    assert windows.run(*windows.appliance, "ws", "exec", "box", "--", "cat", stdin="café\n") == "café\n"
    tunnel = shlex.join(windows.command(*windows.appliance, "tunnel", "box"))
    # Wine takes only pipes for standard streams.
    options = [f"ProxyCommand=sh -c {shlex.quote(f'cat | {tunnel} 2>/dev/null | cat')}", "StrictHostKeyChecking=no"]
    ssh = ["ssh", "-F", "none", *(f"-o{each}" for each in options), "-oUserKnownHostsFile=/dev/null", "dev@box", "cat"]
    content = bytes(range(256)) * 8000
    assert subprocess.run(ssh, input=content, stdout=subprocess.PIPE, timeout=120).stdout == content


def test_run_reaches_models_git_and_the_web(team, enrolled):
    program = CLIENTS.replace("REPO", team.repo(cloned=False).full_name)
    said = enrolled.run(*enrolled.appliance, "run", "--", enrolled.python, "-", stdin=program, status=7)
    assert said.split() == ["pong", "3000000", "True"]
    (listed,) = team.json("computer list")
    assert listed["system"].startswith("Windows")
    assert team.event("model.close", workspace_id=listed["id"])["actor"] == DEV
    assert team.event("computer.egress", host="windows.unlisted.test")["would"] == "deny"
    (enrolled.folder / "tool.cmd").write_text("@echo %1 %APPLIANCE_COMPUTER%\r\n")
    assert enrolled.run(*enrolled.appliance, "run", r".\tool", "said") == f"said {listed['name']}\n"


def test_the_key_is_sealed_and_the_ports_want_the_secret(enrolled):
    assert len((enrolled.folder / FOLDER / "key").read_bytes()) > 100
    running = json.loads((enrolled.folder / FOLDER / "running.json").read_bytes())
    assert running["secret"] not in " ".join(enrolled.processes())
    for secret, status in ((running["secret"], b"200"), ("0" * 32, b"407")):
        header = f"Proxy-Authorization: Basic {b64encode(f'any:{secret}'.encode()).decode()}"
        request = f"CONNECT allowed.test:443 HTTP/1.1\r\n{header}\r\n\r\n".encode()
        program = f"""import socket; s = socket.create_connection(("127.0.0.1", {running["ports"]["proxy"]}))
s.send({request!r}); print(s.recv(12))"""
        assert status.decode() in enrolled.run(enrolled.python, "-", stdin=program)


def test_agent_exec_works_through_the_broker(team, enrolled):
    agent = (*enrolled.appliance, "agent", "exec", "--provider", "anthropic", "--model", "claude-haiku-4-5", "ping")
    before = len(team.events("model.close"))
    assert "pong" in enrolled.run(*enrolled.appliance, "run", "--", *agent)
    eventually(lambda: len(team.events("model.close")) > before)


def test_agent_exec_writes_edits_reads_and_searches(lab, windows):
    with kernel.opened(Path(f"/proc/{lab.plan.pid('keeper')}/ns/net")) as outside, kernel.within_network(outside):
        provider = Provider()
    provider.says(
        call("write", path="née/a b.txt", content="café\nold\n"),
        call("edit", path="née\\a b.txt", old_string="old", new_string="new"),
        call("read", path="née/a b.txt"),
        call("search", pattern="café"),
        call("write", path="..\\outside.txt", content="no"),
        call("bash", command="echo hello"),
        "Done ✓",
    )
    setting = f"set ANTHROPIC_API_KEY={KEY}\r\nset ANTHROPIC_BASE_URL={provider.url}\r\nmkdir work\r\ncd work"
    (windows.folder / "there.cmd").write_text(f"@echo off\r\n{setting}\r\n%*\r\n", newline="")
    with provider:
        agent = ("agent", "exec", "--auto", "--model", "claude-haiku-4-5", "Go")
        assert "Done ✓" in windows.run("cmd", "/c", "there.cmd", *windows.appliance, *agent)
    _, _, read, found, _, _ = provider.results()
    assert (windows.folder / "work/née/a b.txt").read_bytes() == "café\nnew\n".encode()
    assert "new" in read and "a b.txt" in found
    assert not (windows.folder / "outside.txt").exists()


def test_unenrol_leaves_nothing(team, enrolled):
    def tasks():
        return list((enrolled.drive / "windows").rglob("appliance-computer-*"))

    assert tasks() and "appliance.enrol" in " ".join(enrolled.processes())
    assert enrolled.run(*enrolled.appliance, "unenrol") == "This computer is unenrolled.\n"
    assert (tasks(), (enrolled.folder / FOLDER).exists(), team.json("computer list")) == ([], False, [])
    eventually(lambda: "appliance.enrol" not in " ".join(enrolled.processes()))
