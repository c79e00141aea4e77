"""Idle workspaces stop, those in use do not, and opening one starts it."""

import shlex
from contextlib import ExitStack

import pytest

from appliance.door.origins import EDITOR, Site
from appliance.paths import EDITOR_SOCKET
from tests.e2e.driving import Workspace, eventually
from tests.e2e.ssh_driving import Attached
from tests.e2e.web_driving import CONSOLE, PASSWORD, Person, outcome, read_until, start

CALLING = """
import json, os, time, urllib.request
body = {"model": "claude-haiku-4-5", "max_tokens": 9, "messages": [{"role": "user", "content": "ping"}]}
url, headers = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}
while True:
    urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
    time.sleep(1)
"""
SPINNING = "import time\nwhile True: sum(range(10**6)); time.sleep(0.02)"
# In the editor's place, so that no CPU is used: a reply that never ends.
HOLDING = f"""
import socket
server = socket.socket(socket.AF_UNIX)
server.bind({EDITOR_SOCKET!r})
server.listen()
connection = server.accept()[0]
connection.send(b"HTTP/1.1 200 OK\\r\\nContent-Length: 9\\r\\n\\r\\n.")
while connection.recv(999): pass
"""


@pytest.fixture(scope="module")
def attached(lab):
    made = Attached(lab)
    yield made
    made.remove()


def in_background(workspace, program, then=""):
    workspace.run(f"setsid -f python3 -c {shlex.quote(program)} >/dev/null 2>&1 </dev/null; {then}")


def stopped(org):
    return {row["name"] for row in org.json("ws list") if row["state"] == "stopped"}


def test_only_a_workspace_that_nobody_uses_stops(lab, attached):
    org, owner = attached.org, attached.owner
    org.cli("credential set anthropic", stdin=b"sk-ant-LABSECRET-acme")
    names = ["terminal", "model", "cpu", "editor", "left"]
    terminal, model, cpu, editor, left = (
        Workspace(org, owner.api("POST", "orgs/-/workspaces", {"name": name})) for name in names
    )
    token = owner.api("POST", "sign-in", {"email": attached.email, "password": PASSWORD})["token"]
    in_background(model, CALLING)
    in_background(cpu, SPINNING)
    in_background(editor, HOLDING, f"until [ -e {EDITOR_SOCKET} ]; do sleep 0.05; done")
    in_background(left, "import time; time.sleep(999)")
    with ExitStack() as in_use:
        in_use.enter_context(Person(lab, token).begin("GET", Site(editor.id, EDITOR).origin(CONSOLE) + "/held"))
        tunnel = attached.laptop.spawn("exec ssh -N demo.appliance")
        in_use.callback(tunnel.wait)
        in_use.callback(tunnel.terminate)
        org.event("attach.open")
        for workspace in (left, terminal):
            websocket = in_use.enter_context(owner.stream(workspace))
            start(websocket, terminal=[24, 80], keep="1")
            read_until(websocket, b"$ ")
            if workspace is left:
                websocket.close()
        org.cli("policy set idle_minutes 0.06")
        assert "idle for" in eventually(lambda: org.events("workspace.stop", workspace="left"), 30)[0]["reason"]
        lab.run("sleep 2")
        assert stopped(org) == {"left"}
    for workspace in (model, cpu):
        workspace.run("pkill python3")
    eventually(lambda: lab.run("sleep 1") and stopped(org) == {*names, "demo"}, 40)
    org.cli("policy unset idle_minutes")


def test_every_way_in_starts_a_stopped_workspace_but_only_for_who_may_enter(attached):
    org, owner, laptop, demo = attached.org, attached.owner, attached.laptop, attached.workspace

    def through_a_stream():
        with owner.stream(demo) as websocket:
            start(websocket, "cat", "f")
            return outcome(websocket)[0].decode()

    demo.run("echo here >f")
    for way in (
        lambda: demo.run("cat f").stdout,
        lambda: owner.api("POST", "orgs/-/workspaces/demo/exec", {"command": ["cat", "f"]})["stdout"],
        lambda: owner.call("GET", "orgs/-/workspaces/demo/files?path=f").body.decode(),
        lambda: laptop.ssh(demo, "cat f").stdout,
        through_a_stream,
    ):
        owner.api("POST", "orgs/-/workspaces/demo/stop")
        assert way() == "here\n"
    # The second time, the browser already has its pass.
    for _ in range(2):
        owner.api("POST", "orgs/-/workspaces/demo/stop")
        assert b"workbench" in owner.get(Site(demo.id, EDITOR).origin(CONSOLE)).body

    owner.api("POST", "orgs/-/workspaces/demo/stop")
    admin = Person.invited(org, "admin@idle.test", "admin")
    assert admin.call("POST", "orgs/-/workspaces/demo/exec", {"command": ["true"]}).status == 403
    assert "demo is stopped" in owner.get(Site(demo.id, 3000).origin(CONSOLE)).body.decode()
    assert "demo" in stopped(org)
