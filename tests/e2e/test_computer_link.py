"""How a computer's agent starts and stays connected, what the front door makes of a faulty one, and the console."""

import json
import shlex
import time
from secrets import token_hex

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from playwright.sync_api import expect

from appliance.enrol.code import parse_code
from appliance.wire import computer as wire
from appliance.wire.computer import COUNT, CREDIT, DATA, FRAME, OPEN
from tests.e2e.browsing import answer, press
from tests.e2e.computer_driving import OUTSIDE, Computer, switch_on
from tests.e2e.driving import Org, eventually
from tests.e2e.test_models import curl, give_keys
from tests.e2e.web_driving import CONSOLE, Person

DEV = "dev@link.test"


@pytest.fixture(scope="module")
def org(lab):
    made = Org(lab)
    made.dev = Person.invited(made, DEV)
    give_keys(made, ["anthropic"])
    switch_on(made)
    yield made
    made.remove()
    assert "Traceback" not in lab.run("cat /var/log/appliance/frontdoor.log").stdout


def link_by_hand(org, code=None):
    """What opens a WebSocket as a new computer."""
    key, nobody = Ed25519PrivateKey.generate(), Person(org.lab)
    secret = parse_code(code or org.dev.api("POST", "orgs/-/computers/codes")["code"]).secret
    said = {"secret": secret, "name": "by-hand", "system": "<b>Plan 9", "version": "4"}
    own = nobody.api("POST", "computers", said | {"public_key": key.public_key().public_bytes_raw().hex()})["id"]

    def connect():
        challenge = nobody.api("GET", f"computers/{own}/challenge")["challenge"]
        proof = f"{challenge}.{key.sign(wire.to_be_signed(own, challenge)).hex()}"
        return nobody.websocket(f"{CONSOLE}/v1/computers/{own}/link", **{wire.PROOF_HEADER: proof})

    return connect


def last_words(websocket):
    while isinstance(said := websocket.recv(30), bytes) or "message" not in json.loads(said):
        pass
    return json.loads(said)["message"]


def test_the_front_door_ends_a_link_that_breaks_the_protocol(org):
    connect, opening = link_by_hand(org), FRAME.pack(OPEN, 1) + b"model"
    too_much = FRAME.pack(DATA, 1) + bytes(wire.UPWARD_WINDOW + wire.PIECE_BYTES + 1)
    for frames, why in [
        ([b"\0"], "protocol"),
        ([FRAME.pack(9, 1)], "no known kind"),
        ([FRAME.pack(OPEN, 1) + b"../control"], "a broker's name"),
        ([FRAME.pack(OPEN, 1) + b"gh one"], "a broker's name"),
        ([opening, opening], "a new number"),
        ([opening, FRAME.pack(CREDIT, 1)], "protocol"),
        ([opening, too_much], "credit"),
        (['{"type": "reports"}'], "cannot be read"),
    ]:
        with connect() as websocket:
            for frame in frames:
                websocket.send(frame)
            assert why in last_words(websocket)
    with connect() as first, connect() as second:
        assert "connected again" in last_words(first)
        for number in range(wire.MOST_CONNECTIONS + 1):
            second.send(FRAME.pack(OPEN, number) + b"model")
        assert second.recv(30) == FRAME.pack(wire.CLOSE, wire.MOST_CONNECTIONS)


def test_a_client_that_does_not_read_holds_up_only_itself(org):
    def ask(number, text):
        body = json.dumps(
            {"model": "claude-haiku-4-5", "max_tokens": 9, "stream": True, "messages": [], "system": text}
        )
        head = f"POST /anthropic/v1/messages HTTP/1.1\r\nHost: any\r\nContent-Length: {len(body)}\r\n\r\n"
        websocket.send(FRAME.pack(OPEN, number) + b"model")
        websocket.send(FRAME.pack(DATA, number) + (head + body).encode())

    def read_until(done):
        while not done():
            frame = websocket.recv(30)
            got[FRAME.unpack_from(frame)[1]] += frame[FRAME.size :]

    got = {1: bytearray(), 2: bytearray()}
    with link_by_hand(org)() as websocket:
        ask(1, "lab:words=25000")
        read_until(lambda: len(got[1]) >= wire.DOWNWARD_WINDOW)
        held = len(got[1])
        ask(2, "ping")
        read_until(lambda: b"message_stop" in got[2])
        assert len(got[1]) == held
        websocket.send(FRAME.pack(CREDIT, 1) + COUNT.pack(1 << 30))
        read_until(lambda: b"message_stop" in got[1][-200:])
        assert got[1].count(b"pong") == 25000


def test_systemd_starts_the_agent_at_sign_in_and_after_a_crash(org):
    lab, computer = org.lab, Computer(org.lab, outside=False)
    user, manager = f"member{token_hex(4)}", f"user@{computer.uid}"
    lab.run(f"useradd -o -u {computer.uid} -d {shlex.quote(computer.home)} {user}")
    computer.env["XDG_RUNTIME_DIR"] = f"/run/user/{computer.uid}"
    # The lab has no pam_systemd, which would set this.
    lab.put(f"/run/systemd/system/{manager}.service.d/lab.conf", "[Service]\nEnvironment=XDG_RUNTIME_DIR=/run/user/%i")
    lab.run(f"systemctl daemon-reload; systemctl start {manager}")
    try:
        computer.enrol(org, DEV)
        for event in ("true", f"systemctl restart {manager}", "kill -9 {pid}"):
            lab.run(event.format(pid=computer.read("running.json")["pid"]))
            eventually(lambda: computer.json("computer status")["connected"], 30)
            unit = computer.run("systemctl --user show --value -p MainPID appliance-computer").stdout
            assert int(unit) == computer.read("running.json")["pid"]
        computer.run("appliance unenrol")
        assert "appliance" not in computer.run("find .; systemctl --user list-units --all '*.service'").stdout
        assert "appliance" not in computer.processes()
    finally:
        lab.run(f"systemctl stop {manager}; userdel -f {user}; rm -r {shlex.quote(computer.home)}")


def test_the_console_makes_a_code_lists_and_revokes(org, browser):
    page = browser.window(org.dev)
    page.goto(f"/orgs/{org.name}/computers")
    press(page, "Enrol a computer")
    answer(page, "Make a code")
    expect(shown := page.locator("#secret code")).not_to_be_empty()
    with link_by_hand(org, shown.inner_text())() as websocket:
        page.reload()
        row = page.locator(f"#{org.event('computer.enrol')['workspace_id']}")
        for text in (DEV, "<b>Plan 9", "just now"):
            expect(row).to_contain_text(text)
        press(row, "Revoke")
        answer(page, "Revoke")
        assert "has been revoked" in last_words(websocket)
        expect(row).to_have_count(0)


@pytest.mark.long
def test_it_reconnects_after_a_change_of_network_and_after_sleep(org):
    def outside(*commands):
        lab.run(f"nsenter --net={OUTSIDE} ip -batch -", stdin="\n".join(commands))

    def addresses():
        return [each["address"] for each in org.events("computer.connect", workspace_id=computer.id)]

    lab, computer, roaming = org.lab, Computer(org.lab), "10.77.9.9"
    rule = f"uidrange {computer.uid}-{computer.uid} lookup 9"
    route = f"{lab.host_address} dev to-host src {roaming} table 9"
    outside(f"address add {roaming}/32 dev lo", f"route add {route}", f"rule add {rule}")
    computer.enrol(org, DEV)
    outside(f"rule del {rule}", f"route del {route}", f"address del {roaming}/32 dev lo")
    eventually(lambda: len(addresses()) == 2, 5)
    assert addresses()[0] == roaming != addresses()[1]

    # As after sleep, the connection is dead and nobody has said so.
    pid = computer.read("running.json")["pid"]
    (line,) = lab.run(f"nsenter --net={OUTSIDE} ss -Htnp dport = 443 | grep pid={pid},").stdout.splitlines()
    port = line.split()[3].rpartition(":")[2]
    dropping = f"iptables -I INPUT -p tcp --sport {port} -j DROP; iptables -I OUTPUT -p tcp --dport {port} -j DROP"
    lab.run(dropping)
    try:
        eventually(lambda: time.sleep(1) or len(addresses()) == 3, 45)
    finally:
        lab.run(dropping.replace("-I", "-D"))
    assert computer.work(curl()).endswith("\n200")
    computer.remove()


@pytest.mark.long
def test_a_member_behind_a_proxy_of_their_own(org):
    office, computer = Computer(org.lab).enrol(org, DEV), Computer(org.lab)
    # The first computer's proxy plays the office's: it wants a password, and says what passed through it.
    running = office.read("running.json")
    computer.uid = office.uid
    org.lab.run(f"chown {office.uid} {shlex.quote(computer.home)}")
    proxy = f"http://me:{running['secret']}@127.0.0.1:{running['ports']['proxy']}"
    computer.env |= {"https_proxy": proxy, "http_proxy": proxy}
    computer.enrol(org, DEV)
    said = computer.work(f"curl -sS http://plain.unlisted.test/hello https://tls.unlisted.test/hello; {curl()}")
    assert said.count("hello") == 2 and said.endswith("\n200")
    computer.remove()
    for host in ("appliance.test", "plain.unlisted.test", "tls.unlisted.test"):
        org.event("computer.egress", workspace_id=office.id, host=host)
    office.remove()
