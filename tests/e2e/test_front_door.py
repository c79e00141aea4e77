"""The front door as clients meet it: previews, streams, and what a revocation does to them."""

import http.client
import json
import os
import socket
import threading
import time
from contextlib import ExitStack
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote, urlsplit

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.e2e.driving import Org, Workspace, daemon_pid, eventually, supervise
from tests.e2e.web_driving import CONSOLE, Person, dial, operator_call, outcome, read_until, secured, start

SITE = (Path(__file__).parent / "guest/site.py").read_bytes()
OWNER, COLLEAGUE, ADMIN = "owner@door.test", "colleague@door.test", "admin@door.test"


def serve(workspace, address="127.0.0.1", port=3000):
    workspace.run(f"cat >site.py; setsid python3 site.py {address} {port} >/dev/null 2>&1 </dev/null &", stdin=SITE)
    path = f"orgs/{workspace.org.name}/workspaces/{workspace.name}/ports/{port}"
    return eventually(lambda: (found := operator_call(workspace.lab, "GET", path))["listening"] and found["url"])


@pytest.fixture(scope="module")
def door(lab):
    org = Org(lab)
    owner, colleague, admin = (
        Person.invited(org, OWNER),
        Person.invited(org, COLLEAGUE),
        Person.invited(org, ADMIN, "admin"),
    )
    workspace = Workspace(org, owner.api("POST", "orgs/-/workspaces", {"name": "site"}))
    url = serve(workspace)
    assert owner.get(url).status == 200
    yield SimpleNamespace(org=org, owner=owner, colleague=colleague, admin=admin, workspace=workspace, url=url)
    org.remove()
    assert "Traceback" not in lab.run("cat /var/log/appliance/frontdoor.log").stdout


def reached(door, mark):
    return mark in door.workspace.run("cat /tmp/requests").stdout


def raw(door, reply, method="GET"):
    return door.owner.request(method, f"{door.url}raw?{quote(reply)}")


def exchange(door, data, person=None):
    """All that comes back for these bytes, in which @ stands for the headers that sign the owner in."""
    headers = {"Host": urlsplit(door.url).netloc} | (person or door.owner).headers_for(door.url, True)
    with secured(door.org.lab, door.url) as connection, connection.makefile("rb") as replies:
        connection.sendall(
            data.replace(b"@", "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode())
        )
        return replies.read()


def test_a_preview_is_its_owners_until_it_is_shared(lab, door):
    stranger, foreigner = Person(lab), Person.signed_in(lab, "dev@globex.test")
    assert not stranger.get(f"{door.url}unwanted").url.startswith(door.url)
    assert stranger.request("POST", f"{door.url}unwanted", b"x").status == 401
    assert Person(lab, "apl_guess").get(f"{door.url}unwanted").status == 401
    assert [each.get(f"{door.url}unwanted").status for each in (door.colleague, door.admin, foreigner)] == [
        403,
        403,
        404,
    ]
    assert door.org.event("workspace.enter", actor=COLLEAGUE, outcome="deny")["port"] == 3000

    door.owner.api("PUT", "orgs/-/workspaces/site/ports/3000/shared")
    assert [each["url"] for each in door.colleague.api("GET", "orgs/-/previews")] == [door.url]
    assert door.colleague.get(f"{door.url}wanted?a=1").json["path"] == "/wanted?a=1"
    assert door.org.event("workspace.enter", actor=COLLEAGUE, outcome="allow")["right"] == "shared"
    assert foreigner.get(f"{door.url}unwanted").status == 404
    assert door.colleague.get(door.url.replace("3000", "3001")).status == 403
    assert door.colleague.get(door.url.replace("3000", "code")).status == 403

    with door.colleague.websocket(f"{door.url}socket") as theirs, door.owner.websocket(f"{door.url}socket") as owners:
        assert theirs.recv() == owners.recv() == "hello"
        door.owner.api("DELETE", "orgs/-/workspaces/site/ports/3000/shared")
        with pytest.raises(ConnectionClosed):
            theirs.recv(2)
        owners.send("still")
        assert owners.recv() == "still"
    assert door.colleague.get(f"{door.url}unwanted").status == 403
    assert reached(door, "wanted?a=1") and not reached(door, "unwanted")


def test_a_pass_opens_one_origin_and_a_code_one_browser(lab, door):
    other = serve(door.workspace, "::1", 3001)
    assert [each["port"] for each in door.owner.api("GET", "orgs/-/workspaces/site/ports")["ports"]] == [3000, 3001]
    taken = door.owner.headers_for(door.url)
    assert Person(lab).request("GET", other, None, taken).status == 303
    assert Person(lab).request("GET", f"{CONSOLE}/v1/me", None, taken).status == 401
    secret = door.owner.cookies[urlsplit(door.url).hostname]["__Host-appliance-pass"]
    assert Person(lab, secret).call("GET", "me").status == 401

    # A stranger has the owner follow the stranger's own redirect, and the code goes to the owner's browser.
    stranger = Person(lab)
    back = door.owner.request("GET", stranger.request("GET", other).headers["Location"]).headers["Location"]
    assert door.owner.request("GET", back).status == 403
    assert stranger.request("GET", back).status == 403
    assert door.owner.get(other).json["peer"][0] == "::1"


def test_a_brokers_port_is_no_preview(door):
    assert door.owner.get(door.url.replace("3000", "61002")).status == 403
    assert door.owner.call("PUT", "orgs/-/workspaces/site/ports/61001/shared").status == 403
    assert "nothing is listening on port 3999" in door.owner.get(door.url.replace("3000", "3999")).json["error"]


def test_nothing_that_signs_in_reaches_a_workspace(lab, door):
    cookies = f"a=1; {door.owner.headers_for(door.url)['Cookie']}; {door.owner.headers_for(CONSOLE)['Cookie']}; b=2"
    sent = {"Cookie": cookies, "Authorization": "Bearer the-apps-own", "X-Forwarded-For": "1.2.3.4"}
    seen = dict(door.owner.request("POST", door.url, b"", sent).json["headers"])
    assert (seen["cookie"], seen["authorization"]) == ("a=1; b=2", "Bearer the-apps-own")
    assert (seen["host"], seen["origin"], "x-forwarded-for" in seen) == (
        "localhost:3000",
        "http://localhost:3000",
        False,
    )

    def by_token(scope):
        return Person(lab, door.owner.api("POST", "tokens", {"name": "ci", "scopes": [scope]})["token"]).get(door.url)

    assert "authorization" not in dict(by_token("workspaces").json["headers"])
    assert by_token("read").status == 403


def test_a_workspaces_reply_reaches_no_other_origin(door):
    lines = [
        *(
            "HTTP/1.1 302 Found",
            "Location: http://localhost:3000/next",
            "Set-Cookie: own=1; Domain=appliance.test; Path=/",
        ),
        *(
            "Set-Cookie: __Host-appliance-pass=x; Secure; Path=/",
            'Clear-Site-Data: "cookies"',
            "Appliance-Handover: AA==",
        ),
        *("Content-Security-Policy: img-src *; report-uri https://unlisted.test/", "Content-Length: 0", "", ""),
    ]
    headers = raw(door, "\r\n".join(lines)).headers
    assert (headers["Location"], headers.get_all("Set-Cookie")) == (f"{door.url}next", ["own=1; Path=/"])
    assert "Clear-Site-Data" not in headers
    own, ours = headers.get_all("Content-Security-Policy")
    assert own == "img-src *;" and " https://allowed.test " in ours and "unlisted.test" not in ours


def test_another_origins_page_is_refused(door):
    elsewhere = door.url.replace("3000", "3001").rstrip("/")
    for origin in (elsewhere, CONSOLE, "null", None, f"{door.url[:-1]}:8443"):
        assert door.owner.request("POST", f"{door.url}forged", b"", {"Origin": origin}).status == 403
        with pytest.raises(InvalidStatus, match="403"), door.owner.websocket(f"{door.url}socket?forged", Origin=origin):
            pass
    assert door.owner.get(f"{door.url}forged", Sec_Fetch_Site="same-site", Sec_Fetch_Dest="script").status == 403
    assert door.owner.get(f"{door.url}linked", Sec_Fetch_Site="same-site", Sec_Fetch_Dest="document").status == 200
    assert not reached(door, "forged")

    for origin in (door.url.rstrip("/"), "null", None):
        assert door.owner.call("POST", "orgs/-/workspaces/site/stop", headers={"Origin": origin}).status == 403
        with pytest.raises(InvalidStatus, match="403"), door.owner.stream(door.workspace, Origin=origin):
            pass
    assert door.owner.api("GET", "orgs/-/workspaces/site")["state"] == "running"


def test_what_a_csp_blocks_is_a_refusal_like_any_other(door):
    def csp():
        return door.owner.get(door.url).headers["Content-Security-Policy"]

    report = json.dumps({"csp-report": {"blocked-uri": "https://cdn.unlisted.test/lib.js?secret=1"}})
    to = door.url.rstrip("/") + csp().rpartition("report-uri ")[2]
    # Firefox sends no cookie with it.
    assert [Person(door.org.lab).request("POST", url, report).status for url in (to + "0", to)] == [403, 200]
    assert "secret" not in str(door.org.event("egress.refuse", host="cdn.unlisted.test", workspace="site"))
    assert "a browser blocked" in door.workspace.run("appliance why").stdout and "cdn.unlisted.test" not in csp()
    (request,) = door.admin.api("GET", "orgs/-/approvals")
    door.admin.api("POST", f"orgs/-/approvals/{request['id']}/allow", {})
    assert " https://cdn.unlisted.test " in csp()
    door.org.cli("policy set egress.mode observe")
    assert csp().startswith("report-uri ")
    door.org.cli("policy unset egress.mode")


def test_bodies_arrive_whole_in_every_framing(door):
    body = os.urandom(5 << 20)
    pieces = (body[start : start + 70_001] for start in range(0, len(body), 70_001))
    for sent in (body, pieces):
        assert door.owner.request("PUT", door.url, sent).json["body"] == sha256(body).hexdigest()
    assert door.owner.request("HEAD", door.url).headers["Content-Length"] != "0"
    assert raw(door, "HTTP/1.0 200 OK\n\nuntil the end").body == b"until the end"
    assert (
        raw(door, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\nT: 1\r\n\r\n").body
        == b"abc"
    )
    assert raw(door, "HTTP/1.1 103 Hint\r\nLink: <x>\r\n\r\nHTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n")[::2] == (
        304,
        b"",
    )
    for broken in ("", "SSH-2.0\r\n\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n"):
        assert raw(door, broken).status == 502
    for cut in ("Content-Length: 9\r\n\r\nabc", "Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n"):
        with pytest.raises((http.client.IncompleteRead, OSError)):
            raw(door, f"HTTP/1.1 200 OK\r\n{cut}")


def test_one_request_is_never_read_as_two(door):
    inner = b"GET /smuggled HTTP/1.1\r\nHost: x\r\n\r\n"
    for framing in (
        b"Content-Length: 5\r\nTransfer-Encoding: chunked",
        b"Transfer-Encoding: gzip, chunked",
        b"Host: other",
    ):
        assert exchange(
            door, b"POST / HTTP/1.1\r\n@%s\r\nConnection: close\r\n\r\n0\r\n\r\n%s" % (framing, inner)
        ).startswith(b"HTTP/1.1 400")
    upgrade = b"GET /plain HTTP/1.1\r\n@Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    assert exchange(door, upgrade + inner).count(b"HTTP/1.1 200") == 1
    assert exchange(door, b"GET /first HTTP/1.1\r\n@\r\n" + inner).count(b"HTTP/1.1 ") == 1
    assert reached(door, "/first") and not reached(door, "smuggled")


def test_a_kept_connection_checks_each_request(lab, door):
    client = http.client.HTTPConnection(urlsplit(door.url).netloc)
    client.sock = secured(lab, door.url)

    def ask(headers):
        client.request("GET", "/", headers=headers)
        reply = client.getresponse()
        return reply.status, reply.read()

    first, second = (json.loads(ask(door.owner.headers_for(door.url))[1])["peer"] for _ in range(2))
    assert first == second and ask({})[0] == 303
    client.close()


def test_a_slow_reader_costs_no_memory(lab, door):
    def memory():
        return int(lab.run(f"awk '/VmRSS/ {{print $2}}' /proc/{daemon_pid(lab, 'frontdoor')}/status").stdout)

    before = memory()
    with door.owner.begin("GET", f"{door.url}megabytes?200") as reply, door.owner.stream(door.workspace) as flood:
        start(flood, "yes")
        time.sleep(1)
        assert memory() - before < 30_000
        assert all(reply.read(1 << 20) == bytes([number]) * (1 << 20) for number in range(200))


def test_many_small_messages_all_arrive(door):
    with door.owner.stream(door.workspace) as websocket:
        start(websocket, "sh", "-c", "sleep 0.2; wc -c; head -c 500000 /dev/zero")
        for _ in range(20_000):
            websocket.send(b"x")
        websocket.send(b"")
        said, _, end = outcome(websocket)
    assert (said, end["status"]) == (b"20000\n" + bytes(500_000), 0)


def test_one_member_cannot_take_up_control(door):
    many = {"command": [0] * 1_000_000}
    assert door.owner.call("POST", "orgs/-/workspaces/site/exec", many).status == 413
    assert len(door.owner.call("POST", "orgs/-/workspaces/site/exec", {"command": [0] * 5000}).body) < 1100
    text = {"command": ["wc", "-c"], "stdin": '\\", [{' * 100_000}
    assert door.owner.api("POST", "orgs/-/workspaces/site/exec", text)["stdout"] == "600000\n"

    greedy = Person.signed_in(door.org.lab, OWNER)
    headers = "".join(f"{name}: {value}\r\n" for name, value in greedy.headers_for(CONSOLE, True).items())
    unfinished = f"POST /v1/tokens HTTP/1.1\r\nHost: appliance.test\r\n{headers}Content-Length: 9\r\n\r\n{{"
    with ExitStack() as stack:
        for _ in range(32):
            stack.enter_context(secured(door.org.lab)).sendall(unfinished.encode())
        eventually(lambda: door.owner.call("PUT", "me/name", {"name": "O"}).status == 429)
        assert door.admin.call("PUT", "me/name", {"name": "A"}).status == 204
        door.owner.api("DELETE", f"sessions/{greedy.api('GET', 'me')['session']}")
    eventually(lambda: door.owner.call("PUT", "me/name", {"name": "O"}).status == 204)


def test_the_edges_of_the_door(lab, door):
    plain = Person(lab).request("GET", "http://appliance.test/a?b", headers={"X-Forwarded-Proto": "https"})
    assert (plain.status, plain.headers["Location"]) == (307, f"{CONSOLE}/a?b")
    assert Person(lab).request("POST", "http://appliance.test/v1/sign-in", b"{}").status == 400
    assert Person(lab).request("GET", CONSOLE, headers={"Host": "evil.test"}).headers["Location"] == f"{CONSOLE}/"
    with dial(lab) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert b"HTTP" not in connection.recv(100)

    # A preview can fill the browser with cookies for the whole domain.
    crowded = "; ".join(
        [*(f"c{number}={'x' * 4000}" for number in range(170)), door.owner.headers_for(CONSOLE)["Cookie"]]
    )
    assert door.owner.call("GET", "me", headers={"Cookie": crowded}).json["email"] == OWNER
    assert door.owner.call("GET", "me", headers={"Cookie": crowded * 2}).status == 431

    lied = {"X-Forwarded-For": "1.2.3.4", "Appliance-Client": "1.2.3.4"}
    made = door.owner.call("POST", "tokens", {"name": "where", "scopes": ["read"]}, lied).json
    assert made["address"] == "10.77.1.1"
    inside = "curl -s --unix-socket /run/appliance/control/web.sock -H 'Appliance-Client: x' http://api/v1/ca.crt"
    assert lab.run(inside, check=False).stdout == ""


def test_a_command_keeps_its_bytes_streams_and_status(door):
    data = os.urandom(6 << 20)
    with door.owner.stream(door.workspace) as websocket:
        start(websocket, "sh", "-c", 'cat; echo "$WORD" >&2; exit 3', env={"WORD": "said"})

        def send():
            for at in range(0, len(data) + 500_000, 500_000):
                websocket.send(data[at : at + 500_000])

        threading.Thread(target=send).start()
        assert outcome(websocket) == (data, b"said\n", {"type": "exit", "status": 3, "problem": ""})
    with door.owner.stream(door.workspace) as websocket:
        start(websocket, "sh", "-c", "sleep 60 & echo up; wait")
        read_until(websocket, b"up")
        websocket.send(json.dumps({"type": "signal", "number": 15}))
        assert outcome(websocket)[2]["status"] == 143
    for first in ('{"type": "start", "terminal": [0, 0]}', "start", b"input"):
        with door.owner.stream(door.workspace) as websocket:
            websocket.send(first)
            assert "`start`" in outcome(websocket)[2]["message"]


def test_a_terminal_outlives_its_page_for_its_own_session(lab, door):
    def terminal(person, size):
        websocket = person.stream(door.workspace).__enter__()
        start(websocket, terminal=size, keep="one")
        return websocket

    with terminal(door.owner, [24, 80]) as first:
        first.send(b"KEPT=$((6 * 7)); echo first$KEPT\n")
        read_until(first, b"first42")
    with terminal(door.owner, [30, 100]) as second, terminal(Person.signed_in(lab, OWNER), [24, 80]) as others:
        read_until(second, b"first42")
        others.send(b'echo "other<$KEPT>"; exit\n')
        assert b"other<>" in outcome(others)[0]
        second.send(json.dumps({"type": "resize", "rows": 40, "columns": 120}))
        second.send(b"sleep 0.2; echo second$KEPT $(stty size); exit 5\n")
        said, _, end = outcome(second)
        assert b"second42 40 120" in said and end["status"] == 5


def test_an_admin_enters_only_by_a_separate_right(lab, door):
    with pytest.raises(InvalidStatus, match="403"), door.admin.stream(door.workspace):
        pass
    assert door.admin.call("POST", "orgs/-/workspaces/site/exec", {"command": ["true"]}).status == 403
    right = f"orgs/{door.org.name}/members/{ADMIN}/rights/enter"
    operator_call(lab, "PUT", right, {"held": True})
    with door.admin.stream(door.workspace) as websocket:
        start(websocket, "sh", "-c", "echo in; sleep 60")
        read_until(websocket, b"in")
        assert door.org.event("workspace.enter", actor=ADMIN, outcome="allow")["right"] == "enter right"
        operator_call(lab, "PUT", right, {"held": False})
        assert "its owner's" in outcome(websocket, 2)[2]["message"]


def ends(reply):
    reply.fp.raw._sock.settimeout(2)
    with reply, pytest.raises((http.client.IncompleteRead, ConnectionError, OSError)) as ended:
        for _ in range(30):
            reply.read(5)
    return not isinstance(ended.value, socket.timeout)


def test_revoking_a_session_ends_what_it_has_open(lab, door):
    doomed = Person.signed_in(lab, OWNER)
    doomed.get(door.url)
    drip, spared = (each.begin("GET", f"{door.url}drip") for each in (doomed, door.owner))
    slow = {"command": ["sh", "-c", "touch began; sleep 61"]}
    answers = []
    waiting = threading.Thread(target=lambda: answers.append(doomed.call("POST", "orgs/-/workspaces/site/exec", slow)))
    waiting.start()
    with doomed.stream(door.workspace) as terminal:
        start(terminal, "sh", "-c", "echo kept >work; echo up; sleep 62", terminal=[24, 80], keep="two")
        read_until(terminal, b"up")
        eventually(lambda: door.workspace.run("test -e began", check=False).returncode == 0)
        door.admin.api("DELETE", f"sessions/{doomed.api('GET', 'me')['session']}")
        assert "session has ended" in outcome(terminal, 2)[2]["message"]
    waiting.join(2)
    assert ends(drip) and answers[0].status == doomed.call("GET", "me").status == 401
    assert doomed.request("GET", door.url).status == 303
    eventually(lambda: not door.workspace.run("pgrep -f '^sleep 6[12]'", check=False).stdout, 2)
    with spared:
        assert spared.read(100) == b"drip\n" * 20 and door.workspace.run("cat work").stdout == "kept\n"


def test_revoking_a_session_cuts_its_holders_git_and_model_calls(lab, door):
    door.org.cli("credential set anthropic", stdin=b"sk-ant-LABSECRET-door")
    asked = {
        "model": "claude-haiku-4-5",
        "max_tokens": 9,
        "stream": True,
        "messages": [{"role": "user", "content": "lab:pause=60"}],
    }
    model = f"curl -sSN -H x-api-key:$ANTHROPIC_API_KEY $ANTHROPIC_BASE_URL/v1/messages --json '{json.dumps(asked)}'"
    git = "exec 3<>/dev/tcp/127.0.0.1/61001; printf 'GET / HTTP/1.1\\r\\n' >&3; sleep 0.2; echo open; cat <&3"
    leaving, revoked = (Person.signed_in(lab, OWNER) for _ in range(2))
    with door.workspace.spawn(model) as calling, door.workspace.spawn(git) as fetching:
        assert calling.stdout.readline().startswith(b"event:") and fetching.stdout.readline() == b"open\n"
        leaving.api("POST", "sign-out")
        assert calling.poll() is fetching.poll() is None
        door.admin.api("DELETE", f"sessions/{revoked.api('GET', 'me')['session']}")
        fetching.communicate(timeout=2)
        assert b"revoked" in calling.communicate(timeout=2)[0]


def test_a_token_is_cut_when_it_expires(lab, door):
    token = door.owner.api("POST", "tokens", {"name": "brief", "scopes": ["workspaces"], "duration": "2s"})["token"]
    with Person(lab, token).stream(door.workspace) as websocket:
        start(websocket, "sleep", "60")
        assert "session has ended" in outcome(websocket, 4)[2]["message"]
    assert Person(lab, token).get(door.url).status == 401


def test_a_preview_and_a_terminal_outlast_the_other_daemons(lab, door):
    with door.owner.stream(door.workspace) as terminal, door.owner.websocket(f"{door.url}socket") as preview:
        start(terminal, "cat", terminal=[24, 80])
        assert json.loads(terminal.recv())["type"] == "ready" and preview.recv() == "hello"
        lab.run(f"kill -9 {daemon_pid(lab, 'control')} {daemon_pid(lab, 'hostd')}")
        lab.wait_until_healthy()
        terminal.send(b"there\n")
        preview.send("there")
        assert read_until(terminal, b"there") and preview.recv() == "there"
    supervise(lab, "restart", "frontdoor")
    assert door.owner.request("GET", door.url).status == 200
    lab.wait_until_healthy()


def test_a_hung_front_door_does_not_keep_a_revocation_from_cutting(lab, door):
    doomed = Person.signed_in(lab, OWNER)
    doomed.get(door.url)
    drip, session = doomed.begin("GET", f"{door.url}drip"), doomed.api("GET", "me")["session"]
    lab.run(f"kill -STOP {daemon_pid(lab, 'frontdoor')}")
    operator_call(lab, "DELETE", f"sessions/{session}")
    assert ends(drip)
    lab.wait_until_healthy()


def test_suspension_ends_everything_and_keeps_the_work(door):
    door.workspace.run("echo mine >work")
    drip = door.owner.begin("GET", f"{door.url}drip")
    door.admin.api("POST", f"orgs/-/members/{OWNER}/suspend")
    assert ends(drip) and door.owner.call("GET", "me").status == 401
    door.admin.api("POST", f"orgs/-/members/{OWNER}/resume")
    assert door.owner.call("GET", "me").status == 401
    back = Person.signed_in(door.org.lab, OWNER)
    back.api("POST", "orgs/-/workspaces/site/start")
    assert back.api("POST", "orgs/-/workspaces/site/exec", {"command": ["cat", "work"]})["stdout"] == "mine\n"
