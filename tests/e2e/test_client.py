"""The command line from another computer: signing in, and commands in a workspace."""

import json
import re
import shlex
import signal

import pyotp
import pytest

from tests.e2e.client_driving import Laptop, fingerprint
from tests.e2e.driving import eventually
from tests.e2e.web_driving import CONSOLE, PASSWORD, Person

ON_A_TERMINAL = """
import os, pty, sys, termios
pid, master = pty.fork()
if not pid:
    os.execvp("appliance", ["appliance", *sys.argv[1:]])
def until(text, seen=b""):
    while text.encode() not in seen:
        seen += os.read(master, 4096)
def type(text):
    os.write(master, text.encode())
%s
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"""


def on_a_terminal(laptop, arguments, dialogue):
    return int(laptop.run(f"python3 -c {shlex.quote(ON_A_TERMINAL % dialogue)} {arguments}", timeout=60).stdout)


def inside(script):
    return f"appliance ws exec box -- bash -c {shlex.quote(script)}"


def test_login_sends_no_secret_until_the_ca_is_confirmed_and_then_holds_to_it(lab, crew):
    laptop, password = Laptop(lab), f"{PASSWORD}\r\n".encode()
    login = f"appliance login appliance.test/workspaces --email {crew.admin} --password-stdin"
    attempts = len(crew.org.events("identity.signin"))
    assert "appliance login URL" in laptop.refused("appliance ws list")
    assert fingerprint(lab) in laptop.refused(login, stdin=password)
    assert "not the one given" in laptop.refused(f"{login} --fingerprint {'AB' * 32}", stdin=password)
    assert len(crew.org.events("identity.signin")) == attempts

    laptop.run(f"{login} --fingerprint {fingerprint(lab).lower()}", stdin=password)
    assert laptop.json("whoami").items() >= {"email": crew.admin, "role": "admin", "url": CONSOLE}.items()
    assert laptop.run("stat -c %a .config/appliance{,/*}").stdout.split() == ["700", "600", "600"]

    other_ca = lab.run("cat /usr/local/share/ca-certificates/lab-ca.crt").stdout
    laptop.run("cat >.config/appliance/known-appliances.json", stdin=json.dumps({CONSOLE: {"ca": other_ca}}).encode())
    trusting = {"SSL_CERT_FILE": None}
    for command in ("appliance whoami", login):
        assert "not from the CA that was pinned" in laptop.refused(command, stdin=password, env=trusting)
    laptop.run(f"{login} --new-ca && appliance whoami", stdin=password, env=trusting)


def test_login_asks_on_a_terminal_for_the_ca_the_password_and_the_code(lab, crew):
    email, secret = f"careful@{crew.org.name}.test", pyotp.random_base32()
    totp = pyotp.TOTP(secret)
    Person.invited(crew.org, email).api(
        "PUT", "me/second-factor", {"password": PASSWORD, "secret": secret, "code": totp.now()}
    )
    next_code = totp.at(int(lab.run("date +%s").stdout) + 30)
    dialogue = (
        f"until('{fingerprint(lab)}'); type('y\\n'); until('Password'); type('{PASSWORD}\\n')\n"
        f"until('authenticator app:'); type('{next_code}\\n'); until('Signed in')"
    )
    assert on_a_terminal(Laptop(lab), f"login {CONSOLE} --email {email}", dialogue) == 0


def test_login_through_the_browser_and_logout(lab, crew):
    laptop = Laptop(lab)
    waiting = laptop.spawn(f"appliance login {CONSOLE} --fingerprint {fingerprint(lab)}")
    assert f"{CONSOLE}/cli".encode() in waiting.stderr.readline()
    code = next(line for line in waiting.stderr if line.strip()).decode()
    crew.browser.api("POST", "pairings", {"code": code})
    assert (waiting.wait(30), crew.owner.encode() in waiting.stdout.read()) == (0, True)

    token = json.loads(laptop.run("cat .config/appliance/sign-in.json").stdout)["token"]
    assert Person(lab, token).call("GET", "me").status == 200
    laptop.run("appliance logout && ! grep -r apl_ .config")
    assert Person(lab, token).call("GET", "me").status == 401


def test_a_sign_in_wins_for_root_and_its_end_is_no_way_back_to_root(lab, crew):
    def as_root(script, **options):
        return lab.run(f"export XDG_CONFIG_HOME=/tmp/{crew.org.name}; {script}", **options)

    as_root(f"appliance login {CONSOLE} --email {crew.owner} --password-stdin", stdin=PASSWORD.encode())
    me = json.loads(as_root("appliance whoami --json").stdout)
    assert (me["email"], me["operator"]) == (crew.owner, False)
    assert me["session"] in {row["id"] for row in crew.org.json("session list")}
    crew.org.cli(f"session revoke {me['session']}")
    for command in ("org list", "ws exec box -- true"):
        assert f"appliance login {CONSOLE}" in as_root(f"appliance {command}", check=False).stderr
    assert "this host, as root" in as_root("appliance logout && appliance whoami").stdout
    assert (
        "APPLIANCE_TOKEN" in as_root(f"APPLIANCE_URL={CONSOLE} APPLIANCE_TOKEN= appliance whoami", check=False).stderr
    )


def test_a_token_serves_ci_within_its_scopes(lab, crew):
    token = crew.laptop.run("appliance token create ci --for 1h").stdout.strip()
    job, env = Laptop(lab), {"APPLIANCE_URL": CONSOLE, "APPLIANCE_TOKEN": token}
    assert "APPLIANCE_CA" in job.refused("appliance ws list", env=env)
    env["APPLIANCE_CA"] = "/usr/local/share/ca-certificates/appliance.crt"
    assert [row["name"] for row in job.json("ws list", env=env)] == ["box"]
    assert "lacks the scope workspaces" in job.refused(inside("true"), env=env)
    assert re.search(r"ci +\S+ +read ", crew.laptop.run("appliance token list; appliance token revoke ci").stdout)
    assert "has ended" in job.refused("appliance ws list", env=env)


def test_an_admin_invites_and_enters_only_by_an_operators_grant(lab, crew):
    admin, email = Laptop(lab).login(crew.admin), f"new@{crew.org.name}.test"
    first = re.search(r"https://\S+/join#(\S+)", admin.run(f"appliance member add {email}").stdout)[1]
    second = admin.json(f"member link {email}")["link"].partition("#")[2]
    assert [Person(lab).call("POST", "links/show", {"secret": each}).status < 300 for each in (first, second)] == [0, 1]

    assert "only an operator" in admin.refused(f"appliance member grant {crew.admin} enter")
    assert "its owner's to enter" in admin.refused(inside("true"))
    crew.org.cli(f"member grant {crew.admin} enter")
    assert admin.run(inside("whoami")).stdout == "dev\n"
    crew.org.cli(f"member revoke {crew.admin} enter")
    assert "its owner's to enter" in admin.refused("appliance ws cp box:.bashrc .")

    crew.org.cli(f"member grant {crew.admin} operator")
    assert crew.admin in admin.run("appliance operator list").stdout
    assert admin.json("status")["healthy"]
    assert "only an operator" in admin.refused(f"appliance operator rm {crew.admin} && appliance operator link")


@pytest.mark.long
def test_an_admin_runs_the_organisation_from_afar(lab, crew):
    commands = f"""
        egress allow example.test --for 1h; egress list; policy explain example.test; egress revoke example.test
        policy set gate.enabled true; gate add path infra/; policy unset gate.enabled; policy show; approvals list
        credential set spare <<<dummy; credential rm spare; model list; usage; repo list; org list; member list
        session list --member {crew.owner}
    """
    script = "\n".join(f"appliance {each}" for each in re.split("[;\n]", commands.strip()))
    said = Laptop(lab).login(crew.admin).run(script).stdout
    assert all(part in said for part in ("allow: ", "infra/", "Removed spare", crew.owner))
    assert crew.org.event("policy.set", key="gate.enabled")["actor"] == crew.admin
    assert "only an admin" in crew.laptop.refused("appliance egress allow example.test")


def test_previews_are_listed_and_shared(crew):
    crew.box.run("setsid python3 -m http.server 3000 -b 127.0.0.1 >/dev/null 2>&1 </dev/null &")
    [port] = eventually(lambda: crew.laptop.json("ws ports box"))
    editor, preview = crew.laptop.run("appliance ws url box; appliance ws url box --port 3000").stdout.split()
    assert (editor.replace("code-", "3000-"), preview) == (port["url"], port["url"])
    colleague = Person.signed_in(crew.org.lab, crew.admin)
    assert preview in crew.laptop.run("appliance ws share box 3000").stdout
    assert colleague.get(preview).status == 200
    crew.laptop.run("appliance ws unshare box 3000")
    assert colleague.get(preview).status == 403


def test_exec_passes_on_input_both_outputs_and_the_exit_status(crew):
    done = crew.laptop.run(inside("tr a-z A-Z; echo oops >&2; exit 42"), stdin=b"quiet\n", check=False)
    assert (done.stdout, done.stderr, done.returncode) == ("QUIET\n", "oops\n", 42)
    missing = crew.laptop.run("appliance ws exec box -- no-such-program", check=False)
    assert (missing.returncode, "not found" in missing.stderr) == (127, True)
    assert crew.laptop.refused(f"{inside('echo')} >/dev/full").startswith("Error: cannot write")


def test_exec_carries_large_streams_both_ways_past_a_slow_reader(crew):
    crew.laptop.run(f"head -c 40M /dev/urandom >sent; {inside('cat')} <sent | {{ sleep 1; cmp - sent; }}; rm sent")


def test_a_reader_that_leaves_breaks_the_commands_pipe(crew):
    stubborn = inside("trap '' PIPE; while echo y; do :; done 2>/dev/null; exit 5")
    done = crew.laptop.run(f"{stubborn} | head -n 1", check=False, timeout=30)
    assert (done.stdout, done.returncode) == ("y\n", 5)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGUSR1])
def test_a_signal_overtakes_input_that_nobody_reads(crew, number):
    waits = inside(f"trap 'echo caught; exit 7' {number.name}; sleep 0.5; echo ready; while :; do sleep 0.1; done")
    running = crew.laptop.spawn(f"exec {waits} </dev/zero")
    assert running.stdout.readline() == b"ready\n"
    running.send_signal(number)
    assert (running.wait(20), running.stdout.read()) == (7, b"caught\n")


def test_the_shell_has_a_terminal_that_follows_the_window(crew):
    dialogue = (
        "until('dev@box'); termios.tcsetwinsize(master, (33, 111))\n"
        "type(\"sh -c 'stty size; exec sleep 600'\\n\"); until('33 111'); type('\\x03'); until('$ ')\n"
        "type('exit 9\\n'); until('logout')"
    )
    assert on_a_terminal(crew.laptop, "ws shell box", dialogue) == 9


def test_a_revoked_session_ends_its_command_and_says_so(lab, crew):
    laptop = Laptop(lab).login(crew.owner)
    running = laptop.spawn(inside("echo ready; exec sleep 986"))
    assert running.stdout.readline() == b"ready\n"
    crew.laptop.run(f"appliance session revoke {laptop.json('whoami')['session']}")
    assert (running.wait(10), b"session has ended" in running.stderr.read()) == (1, True)
    eventually(lambda: lab.run("pgrep -fx 'sleep 986'", check=False).returncode == 1)


@pytest.mark.long
def test_a_member_verifies_a_label_with_the_appliances_own_key(lab):
    laptop = Laptop(lab).login("dev@acme.test")
    push = (
        "cd app; git switch -qc from-afar; git commit -qm afar --allow-empty; git push -q origin from-afar; "
        "git fetch -q origin '+refs/notes/*:refs/notes/*'"
    )
    laptop.run(f"appliance ws create afar --repo acme/app; appliance ws exec afar -- sh -ec {shlex.quote(push)}")
    laptop.run("appliance ws cp afar:app .; appliance ws rm afar --yes")
    lab.run("appliance ws purge afar --yes")
    assert ": verified" in laptop.run("cd app; appliance label verify HEAD").stdout
