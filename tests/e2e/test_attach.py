"""SSH into a workspace, with OpenSSH's own clients and the IDEs' sequences."""

import json
import shlex
import time

import pytest
from websockets.exceptions import InvalidStatus

from appliance.addresses import BROKER_PORTS
from tests.e2e.driving import daemon_pid, eventually, supervise
from tests.e2e.ssh_driving import Attached, Laptop, echoes, install
from tests.e2e.web_driving import CONSOLE, Person
from tests.lab.checkout import ROOT

PYTHON = "/opt/appliance/current/bin/python -I"
CUT_SECONDS = 2
SEND = "python3 -c 'import socket, sys; s = {}; s.sendall(bytes(3000000)); s.shutdown(1); print(s.recv(99).decode())'"


def guest(name):
    return (ROOT / "tests/e2e/guest" / name).read_bytes()


@pytest.fixture(scope="module")
def attached(lab):
    made = Attached(lab)
    made.workspace.run("cat >l.py; setsid python3 l.py &>/dev/null </dev/null &", stdin=guest("listeners.py"))
    yield made
    lab.wait_until_healthy()
    made.remove()
    assert "Traceback" not in lab.run("cat /var/log/appliance/{attach,frontdoor}.log").stdout


@pytest.fixture(scope="module")
def laptop(attached):
    return attached.laptop


@pytest.fixture(scope="module")
def demo(attached):
    return attached.workspace


def token_for(person, name="demo", **body):
    return person.api("POST", f"orgs/-/workspaces/{name}/attach-tokens", body)


def tunnel(lab, secret, name="demo", query=""):
    return Person(lab, secret).websocket(f"{CONSOLE}/v1/orgs/-/workspaces/{name}/tunnel{query}")


def refusal_of(*arguments, **options):
    with pytest.raises(InvalidStatus) as refused:
        tunnel(*arguments, **options)
    return refused.value.response.status_code


def ends_with(held, words):
    with held:
        assert held.wait(CUT_SECONDS) == 255
        assert words in held.stderr.read().decode()


def test_a_command_has_its_streams_status_and_environment(attached, laptop, demo):
    remote = "wc -c; echo $COLOUR $USER $PWD $(hostname) >&2; API_KEY=LABSECRET true; exit 3"
    done = laptop.ssh(demo, remote, "-o SetEnv=COLOUR=teal", stdin=bytes(5 << 20), check=False)
    assert (done.stdout, done.stderr, done.returncode) == (f"{5 << 20}\n", "teal dev /home/dev demo\n", 3)

    channel = attached.org.event("attach.channel.close", status=3)
    assert (channel["kind"], channel["command"]) == ("exec", remote.replace("LABSECRET", "***"))
    assert (channel["actor"], channel["workspace"], channel["source"]) == (attached.email, "demo", "attach")
    assert (channel["bytes_in"], channel["bytes_out"]) == (5 << 20, len(done.stdout + done.stderr))
    closed = attached.org.event("attach.close", connection=channel["connection"])
    assert (closed["outcome"], closed["client"][:15]) == ("ok", "SSH-2.0-OpenSSH")
    assert closed["bytes_in"] > 5 << 20 and closed["duration_ms"] >= channel["duration_ms"] > 0
    kinds = [event["type"] for event in attached.org.events("attach.", connection=channel["connection"])]
    assert kinds == ["attach.open", "attach.channel.open", "attach.channel.close", "attach.close"]


def test_a_closed_output_stops_the_command_and_keepalives_are_answered(laptop):
    for terminal in ("-T", "-tt"):
        assert laptop.run(f"ssh -n {terminal} demo.appliance yes | head -c1", check=False, timeout=30).stdout == "y"
    patience = "-o ServerAliveInterval=1 -o ServerAliveCountMax=2"
    assert laptop.run(f"ssh -n {patience} demo.appliance 'sleep 3.3; echo alive'").stdout == "alive\n"


def test_a_command_that_closes_its_output_runs_to_its_end_and_has_its_status(laptop, demo):
    quiet = "exec >quiet 2>&1; sleep 0.3; wc -c; exit 3"
    with laptop.hold(demo, "-M -S shared") as held:
        assert laptop.ssh(demo, quiet, "-S shared", stdin=bytes(1 << 20), check=False).returncode == 3
        held.communicate()
    assert demo.run("cat quiet").stdout == f"{1 << 20}\n"
    assert laptop.ssh(demo, f"exec </dev/null; {quiet}", "-tt", check=False).returncode == 3


def test_a_terminal_has_its_size_follows_resizes_and_takes_interrupts(laptop):
    shown = laptop.run("python3 - demo.appliance", stdin=guest("terminal_client.py"), timeout=60).stdout
    assert "vt220 30 100 login" in shown
    assert shown.endswith("status 7\n")


def test_sftp_and_both_kinds_of_scp_move_files_on_the_record(attached, laptop, demo):
    laptop.run(
        """set -e
        mkdir -p tree/inner; head -c 3000000 /dev/urandom >'tree/inner/a b'; touch tree/empty
        scp -r tree demo.appliance:new; scp -r demo.appliance:new back; diff -r tree back
        scp -O -rp tree demo.appliance:old; scp -O -r demo.appliance:old again; diff -r tree again
        printf 'rename new renamed\\nget "renamed/inner/a b" got\\n' | sftp -b - demo.appliance; cmp got tree/inner/*
        """
    )
    assert demo.run("stat -c %U renamed old/empty").stdout == "dev\ndev\n"
    eventually(lambda: attached.org.events("attach.file", path="/home/dev/renamed/inner/a b"))
    moved = [(each["path"], each["bytes_in"], each["bytes_out"]) for each in attached.org.events("attach.file")]
    assert [each for each in moved if "a b" in each[0]] == [
        ("/home/dev/new/inner/a b", 3000000, 0),
        ("/home/dev/new/inner/a b", 0, 3000000),
        ("tree/inner/a b", 3000000, 0),
        ("old/inner/a b", 0, 3000000),
        ("/home/dev/renamed/inner/a b", 0, 3000000),
    ]


def test_sftp_and_scp_need_nothing_of_the_image_but_a_shell(attached, laptop):
    bare = attached.org.workspace(owner=attached.email)
    bare.run("rm -r /usr/lib/openssh /usr/bin/scp", root=True)
    host = f"{bare.name}.{attached.org.name}.appliance"
    assert laptop.run(f"echo hi >hi && scp hi {host}: && scp -O {host}:hi ho && cat ho").stdout == "hi\n"
    with laptop.spawn(f"exec sftp -b - {host}") as sftp:
        sftp.stdin.write(b"pwd\n")
        sftp.stdin.flush()
        assert b"/home/dev" in sftp.stdout.readline() + sftp.stdout.readline()
        mapped = attached.lab.run("awk '$6 ~ /^.*lib/ {print $6}' /proc/$(pgrep -nf ssh/lib/sftp-serve[r])/maps").stdout
        assert {path.rpartition("/")[0] for path in mapped.split()} == {"/.appliance/ssh/lib"}

    attached.org.cli(f"ws stop {bare.name}")
    assert laptop.ssh(bare, "cat hi").stdout == "hi\n"
    assert attached.org.event("workspace.start", workspace=bare.name)["actor"] == attached.email
    assert refusal_of(attached.lab, token_for(attached.owner)["secret"], bare.name) == 403


def test_rsync_works(attached, laptop, demo):
    install(attached.lab, "rsync")
    demo.run("apt-get update -qq && apt-get install -qq rsync", root=True)
    laptop.run("rsync -a /usr/share/doc/ demo.appliance:doc && rsync -a demo.appliance:doc .")
    laptop.run("diff -r --no-dereference /usr/share/doc doc")
    assert attached.org.event("attach.channel.close", kind="rsync")["status"] == 0


def test_switching_file_transfer_off_stops_and_refuses_transfers_and_nothing_else(attached, laptop, demo):
    laptop.run("head -c 30000000 /dev/zero >big")
    shell = laptop.hold(demo)
    slow = [laptop.spawn(f"exec scp -l 4000 {old} big demo.appliance:big{old}") for old in ("", "-O")]
    eventually(lambda: not demo.run("test -s big -a -s big-O", check=False).returncode, 30)
    attached.org.cli("policy set file_transfer false")
    try:
        eventually(lambda: not demo.run("pgrep -f 'ssh/li[b]'", check=False).stdout, CUT_SECONDS)
        for copy in slow:
            with copy:
                assert copy.wait(20) and b"file transfer is off for demo" in copy.stderr.read()
        assert echoes(shell)
        for command in (
            "scp demo.appliance:l.py leaked",
            "scp -O demo.appliance:l.py leaked",
            "sftp -s /usr/lib/openssh/sftp-server demo.appliance:l.py leaked",
            "ssh demo.appliance sudo rsync --server --sender . l.py",
        ):
            refused = laptop.run(f"{command}; ! test -e leaked")
            assert "file transfer is off for demo" in refused.stderr
        assert attached.org.event("attach.refuse", kind="scp")["outcome"] == "deny"
        assert 0 < attached.org.event("attach.file", path="big")["bytes_in"] < 30000000
    finally:
        attached.org.cli("policy unset file_transfer")
        shell.communicate()
    laptop.run("scp demo.appliance:l.py . && rm big")


def test_forwards_reach_the_workspaces_own_loopback_and_sockets_and_nothing_else(attached, laptop, demo):
    targets = ["localhost:7000", "/tmp/count.sock", "localhost:7001", f"localhost:{BROKER_PORTS[0]}"]
    targets += ["/run/appliance/git.sock", f"{attached.lab.outside_address}:7007"]
    ports = {target: laptop.free_port() for target in targets}
    socks = laptop.free_port()
    forwards = " ".join(f"-L {port}:{target}" for target, port in ports.items())
    heard = len(attached.lab.seen())
    with laptop.hold(demo, f"{forwards} -D {socks}") as held:

        def answer(port):
            return laptop.run(SEND.format(f'socket.create_connection(("127.0.0.1", {port}))'), check=False).stdout

        assert [answer(port).strip() for port in ports.values()] == ["3000000 bytes"] * 2 + [""] * 4
        site = demo.spawn("exec python3 -u -m http.server 7002 -b 127.0.0.1")
        site.stdout.readline()
        curl = f"curl -sS --socks5-hostname 127.0.0.1:{socks}"
        assert "class Count" in laptop.run(f"{curl} http://localhost:7002/l.py").stdout
        assert laptop.run(f"{curl} http://allowed.test/hello", check=False).returncode
        site.terminate()
        site.communicate()
        said = held.communicate()[1].decode()
    assert "nothing is listening on port 7001" in said
    assert said.count("broker's listener") == said.count("only the workspace's own localhost") == 2
    assert not [each for each in attached.lab.seen()[heard:] if each["kind"] != "dns"]
    carried = attached.org.event("attach.channel.close", port=7000)
    assert (carried["kind"], carried["bytes_in"], carried["bytes_out"]) == ("forward", 3000000, 14)
    assert attached.org.event("attach.channel.close", path="/tmp/count.sock")["kind"] == "socket"
    assert "allowed.test" in attached.org.event("attach.refuse", kind="forward")["reason"]


def test_agent_x11_and_reverse_forwarding_are_refused(attached, laptop):
    asking = "-A -Y -R 7100:localhost:22 -R /tmp/back.sock:localhost:22"
    remote = "echo agent=$SSH_AUTH_SOCK display=$DISPLAY; ss -Hlt sport 7100; test ! -e /tmp/back.sock"
    done = laptop.run(f"DISPLAY=:0 ssh-agent ssh {asking} demo.appliance {shlex.quote(remote)}")
    assert done.stdout == "agent= display=\n"
    assert done.stderr.count("remote port forwarding failed") == 2 and "X11 forwarding request failed" in done.stderr
    for kind in ("agent", "x11", "reverse"):
        assert "around the brokers" in attached.org.event("attach.refuse", kind=kind)["reason"]


def test_it_is_off_until_the_risk_is_accepted_and_switching_off_cuts(attached, laptop, demo):
    held, secret = laptop.hold(demo), token_for(attached.owner)["secret"]
    attached.org.cli("policy unset attach.enabled")
    try:
        ends_with(held, "attach is off for demo")
        assert refusal_of(attached.lab, secret) == 403
        assert "attach.enabled is false, set by the default" in laptop.ssh(demo, "true", check=False).stderr
        refused = attached.org.cli("policy set attach.enabled true", check=False).stderr
        assert "past the file-transfer rule" in refused and "--accept-risk" in refused
    finally:
        offered = attached.switch_on()
    assert "--preset vscode" in offered and "--preset jetbrains" in offered
    assert len(attached.org.events("policy.risk", key="attach.enabled", actor="operator")) == 2
    assert laptop.ssh(demo, "echo in").stdout == "in\n"


def test_a_token_opens_one_tunnel_for_its_owner_until_it_expires(attached):
    lab, owner = attached.lab, attached.owner
    token = token_for(owner)
    (listed,) = (each for each in owner.api("GET", "orgs/-/sessions") if each["id"] == token["id"])
    assert listed["expires"] == token["expires"]
    assert owner.call("POST", "orgs/-/workspaces/demo/attach-tokens", {"seconds": 12 * 3600 + 1}).status == 422
    assert Person(lab, token["secret"]).call("GET", "orgs/-/workspaces").status == 403
    assert Person(lab, token["secret"]).call("POST", "orgs/-/workspaces/demo/attach-tokens", {}).status == 403
    assert refusal_of(lab, None, query=f"?token={token['secret']}&access_token={token['secret']}") in (401, 403)
    with pytest.raises(InvalidStatus, match="403"):
        owner.websocket(f"{CONSOLE}/v1/orgs/-/workspaces/demo/tunnel")
    for role in ("member", "admin"):
        other = Person.invited(attached.org, f"{role}@{attached.org.name}.test", role)
        assert other.call("POST", "orgs/-/workspaces/demo/attach-tokens", {}).status == 403

    brief = token_for(owner, seconds=3)["secret"]
    with tunnel(lab, brief) as websocket:
        assert websocket.recv(10).startswith(b"SSH-2.0-")
        assert "ended" in json.loads(websocket.recv(3 + CUT_SECONDS))["message"]
    assert refusal_of(lab, brief) == 401


def test_revoking_the_token_or_signing_out_cuts_and_a_sign_in_renews(attached, laptop, demo):
    held = laptop.hold(demo)
    assert "apl_" not in attached.lab.run(f"ps -ww -o args -u {laptop.user}").stdout
    assert laptop.run("stat -c %a .config/appliance/attach-tokens.json").stdout == "600\n"
    attached.owner.api("DELETE", f"sessions/{attached.org.event('attach.open')['session']}")
    ends_with(held, "has ended")
    eventually(lambda: not demo.run("pgrep -x cat", check=False).stdout)
    held = laptop.hold(demo)
    laptop.run("appliance logout")
    try:
        ends_with(held, "has ended")
        assert "appliance login" in laptop.ssh(demo, "true", check=False).stderr
    finally:
        laptop.login()
    assert laptop.ssh(demo, "echo in").stdout == "in\n"


def test_suspension_cuts_a_client_that_has_stopped_reading(attached, demo):
    admin = Person.invited(attached.org, f"visitor@{attached.org.name}.test", "admin")
    attached.org.cli(f"member grant visitor@{attached.org.name}.test enter")
    laptop = Laptop(attached.org, f"visitor@{attached.org.name}.test")
    with laptop.spawn("exec ssh -n demo.appliance yes") as flood:
        assert flood.stdout.readline() == b"y\n"
        tunnel_pid = int(attached.lab.run(f"pgrep -u {laptop.user} -x appliance").stdout)
        attached.lab.run(f"kill -STOP {tunnel_pid}")
        attached.org.cli(f"member suspend {laptop.email}")
        eventually(lambda: not demo.run("pgrep -x yes", check=False).stdout, CUT_SECONDS)
        attached.lab.run(f"kill -KILL {tunnel_pid}")
    assert admin.call("GET", "me").status == 401
    laptop.remove()


def test_the_host_key_is_pinned_and_only_root_can_read_it(attached, laptop, demo):
    assert attached.lab.run("stat -c '%a %U' /var/lib/appliance/keys/ssh-host.key").stdout == "600 root\n"
    laptop.run("ssh-keygen -q -t ed25519 -N '' -f other; echo appliance $(cat other.pub) >.ssh/appliance/known_hosts")
    assert "Host key verification failed" in laptop.ssh(demo, "true", check=False).stderr
    laptop.run("appliance ssh-config")
    assert laptop.ssh(demo, "true").stderr == ""
    assert laptop.run("cat .ssh/config").stdout == "Include appliance/config\n"


ASK_ATTACH = """
from appliance.wire.attach import *
from appliance.wire.calls import Done
from appliance.wire.door import Ticket
from appliance.wire.hostd import Org
admission = Admission(Ticket("s", "{}", "attach"), 0, 0, "nobody", Org("{}", "x"), "demo", True)
ATTACH.ask(Connect(admission, ""), Done)
"""


def test_the_daemon_takes_connections_only_from_the_front_door(attached, demo):
    program = shlex.quote(ASK_ATTACH.format(demo.id, attached.org.id))
    for user, refused in (("nobody", True), ("appliance-control", True), ("appliance-frontdoor", False)):
        asked = attached.lab.run(f"cd /; runuser -u {user} -- {PYTHON} -c {program}", check=False)
        assert bool(asked.returncode) == refused, asked.stderr


def test_nothing_is_opened_that_cannot_be_recorded(attached, laptop, demo):
    with laptop.hold(demo, "-M -S master") as held:
        supervise(attached.lab, "stop", "audit")
        try:
            refused = laptop.run("ssh -S master -W localhost:7000 demo.appliance", check=False)
        finally:
            supervise(attached.lab, "start", "audit")
        assert refused.returncode and not refused.stdout
        assert laptop.run("ssh -S master -W localhost:7000 demo.appliance", stdin="abc").stdout == "3 bytes\n"
        assert b"cannot be recorded" in held.communicate()[1]


def test_it_works_through_a_corporate_proxy(attached, laptop):
    attached.lab.run("systemctl mask squid")
    install(attached.lab, "squid")
    port = laptop.free_port()
    settings = (
        f"http_port 127.0.0.1:{port}\npid_filename none\ncache_log /dev/null\naccess_log stdio:proxy.log\n"
        "acl door dstdomain appliance.test\nhttp_access allow CONNECT door\npinger_enable off\nshutdown_lifetime 0\n"
    )
    laptop.run("cat >squid.conf", stdin=settings)
    with laptop.spawn(f"exec /usr/sbin/squid -N -n {laptop.user} -f squid.conf") as squid:
        try:
            eventually(lambda: laptop.run(f"ss -Hlt sport {port}").stdout, 20)
            assert laptop.run(f"https_proxy=127.0.0.1:{port} ssh demo.appliance echo in").stdout == "in\n"
            eventually(lambda: "CONNECT appliance.test:443" in laptop.run("cat proxy.log").stdout)
        finally:
            squid.kill()


def test_vs_codes_sequence_reaches_a_real_server_which_outlives_the_connection(laptop, demo):
    said = laptop.run(f"{PYTHON} - demo.appliance {laptop.free_port()}", stdin=guest("vscode_client.py")).stdout
    assert said == "sign ok\n"
    eventually(lambda: demo.org.events("attach.channel.close", command="bash"))
    eventually(lambda: not demo.run("pgrep -fx bash", check=False).stdout)
    demo.run("kill $(cat .vscode-server/pid)")


def test_jetbrains_gateways_sequence_and_a_signal(laptop):
    assert laptop.run(f"{PYTHON} - demo.appliance", stdin=guest("gateway_client.py")).stdout == "JOINED\n143\n"


ACROSS_REKEYS = """set -e
ssh -v -o RekeyLimit={rekey} -M -S bulk -fN demo.appliance 2>rekeys.log
trap 'touch sent; ssh -S bulk -O exit demo.appliance' EXIT
rm -f sent
churn() {{
    until test -e sent; do
        said=$(ssh -n -S bulk demo.appliance echo hi)
        test "$said" = hi
        test "$(echo abc | ssh -S bulk -W localhost:7000 demo.appliance)" = '4 bytes'
        echo >>churned
    done
}}
churn & first=$!
churn & second=$!
stream() {{ head -c {size} /dev/zero | openssl enc -aes-128-ctr -K 00 -iv 00 2>/dev/null; }}
stream | cksum
stream | ssh -S bulk demo.appliance cat | cksum
touch sent
wait $first; wait $second
grep -c 'NEWKEYS received' rekeys.log
wc -l <churned
"""


@pytest.mark.parametrize(
    ("size", "rekey", "rekeys"),
    [
        (120 << 20, "16M", 6),
        pytest.param(3 << 30, "16M", 150, marks=pytest.mark.long),
        pytest.param(3 << 30, "default", 5, marks=pytest.mark.long, id="the server rekeys"),
    ],
)
def test_bulk_data_arrives_intact_while_channels_open_and_close_across_rekeys(laptop, size, rekey, rekeys):
    sent, echoed, exchanges, churned = laptop.run(
        ACROSS_REKEYS.format(size=size, rekey=rekey), timeout=500
    ).stdout.splitlines()
    assert sent == echoed and sent.endswith(f" {size}")
    assert int(exchanges) > rekeys and int(churned) >= 2


@pytest.mark.parametrize("count", [8, pytest.param(100, marks=pytest.mark.long)])
def test_many_connections_at_once_hold_and_leave_nothing_behind(attached, laptop, count):
    def descriptors():
        return int(attached.lab.run(f"ls /proc/{daemon_pid(attached.lab, 'attach')}/fd | wc -l").stdout)

    before = descriptors()
    together = f"for n in $(seq {count}); do ssh -n demo.appliance %s & done; wait"
    meet = f"touch /tmp/met{count}-$n; until set -- /tmp/met{count}-*; test \\$# = {count}; do sleep 0.5; done; echo $n"
    done = laptop.run(together % f'"{meet}"', timeout=300)
    assert (sorted(map(int, done.stdout.split())), done.stderr) == (list(range(1, count + 1)), "")
    eventually(lambda: descriptors() <= before)


@pytest.mark.long
def test_a_connection_outlasts_hostd_and_control_and_the_daemon_comes_back(attached, laptop, demo):
    held = laptop.hold(demo)
    supervise(attached.lab, "restart", "hostd", "control")
    attached.lab.wait_until_healthy()
    time.sleep(1)
    assert echoes(held)
    attached.lab.run(f"kill -KILL {daemon_pid(attached.lab, 'attach')}")
    ends_with(held, "the attach daemon has stopped")
    held = laptop.hold(demo)
    connection = attached.org.event("attach.open")["connection"]
    supervise(attached.lab, "restart", "attach")
    ends_with(held, "the attach daemon has stopped")
    assert attached.org.event("attach.channel.close", connection=connection)["bytes_out"] == len("there?\n")
