"""A member's own computer, with real git, gh and a model's SDK, from the outside world and with no privileges."""

import json
import shlex
import time

import pytest

from tests.e2e.computer_driving import Computer, switch_on
from tests.e2e.driving import eventually, supervise
from tests.e2e.git_driving import DEV, PRELUDE
from tests.e2e.test_models import curl, give_keys
from tests.e2e.web_driving import CONSOLE
from tests.lab.registries import npm, pypi

SDK = """
import anthropic
ask = {"model": "claude-haiku-4-5", "max_tokens": 100, "messages": [{"role": "user", "content": "ping" * 500_000}]}
with anthropic.Anthropic(max_retries=0).messages.stream(**ask) as stream:
    print(stream.get_final_text())
"""
DRIP = curl("lab:words=600 lab:pause=0.1", stream=True)


@pytest.fixture(scope="module")
def computer(team):
    give_keys(team, ["anthropic"])
    switch_on(team)
    made = Computer(team.lab).enrol(team, DEV)
    yield made
    assert "Traceback" not in team.lab.run(f"cat {shlex.quote(made.folder)}/agent.log").stdout
    made.remove()
    assert "Traceback" not in team.lab.run("cd /var/log/appliance; cat frontdoor.log model.log").stdout


def test_it_takes_both_switches_and_a_code_that_works_once_at_its_own_appliance(org):
    org.cli(f"member add {DEV}")
    code, enabling = f"computer code --member {DEV}", "policy set computers.enabled true"
    assert "computers.granted true" in org.cli(code, check=False).stderr
    assert "computers.granted true" in org.cli(f"{enabling} --accept-risk", check=False).stderr
    org.cli("policy set computers.granted true")
    assert "computers.enabled is false" in org.cli(code, check=False).stderr
    limits = org.cli(enabling, check=False).stderr
    assert all(each in limits for each in ("observed, not enforced", "DNS is not", "readable", "Docker is not"))
    org.cli(f"{enabling} --accept-risk")

    first, second, code = Computer(org.lab), Computer(org.lab), org.json(code)["code"]
    before = first.run("find .").stdout
    assert "not enrolled" in first.refused("appliance run -- true")
    assert "cut short" in first.refused(f"appliance enrol {CONSOLE} {code[:32]} --yes")
    # This computer trusts that server's CA, but the code names another.
    assert "the code was not sent" in first.refused(f"appliance enrol https://allowed.test {code} --yes")
    assert "--yes" in first.refused(f"appliance enrol {CONSOLE} {code}")
    as_powershell_saves = f"{code.lower()}\r\n".encode("utf-16")
    strict = {"PYTHONIOENCODING": "utf-8:strict"}
    said = first.run(f"appliance enrol {CONSOLE} --yes", env=strict, stdin=as_powershell_saves).stdout
    assert "never its path or content" in said
    assert "has been used" in second.refused(f"appliance enrol {CONSOLE} {code} --yes")
    assert second.run("find .").stdout == before

    (listed,) = org.json("computer list")
    assert (listed["owner"], listed["system"][:5], listed["version"]) == (DEV, "Linux", "0.1.0")
    assert first.run("cd .config/appliance/computer; stat -c %a . key").stdout.split() == ["700", "600"]
    assert "appliance.enrol" in first.run("cat .config/systemd/user/default.target.wants/*").stdout
    assert first.work("curl -sS https://allowed.test/hello; appliance unenrol").endswith("is unenrolled.\n")
    assert (first.run("find .").stdout, first.processes(), org.json("computer list")) == (before, "", [])
    assert org.event("computer.revoke")["reason"] == "unenrolled"
    assert [each["type"].partition(".")[2] for each in org.events("computer.")] == [
        *("code", "enrol", "connect", "egress", "revoke")
    ]


def test_unenrolling_offline_still_leaves_nothing_and_says_what_is_left_to_do(team, computer):
    other = Computer(team.lab).enrol(team, DEV, "spare")
    with other.offline():
        assert f"appliance computer revoke {other.id}" in other.run("appliance unenrol").stderr
    assert (other.run("find .").stdout, other.processes()) == (".\n", "")
    team.cli(f"computer revoke {other.id}")


def test_unenrolling_sends_what_an_agent_that_has_ended_left_waiting(team, computer):
    other = Computer(team.lab).enrol(team, DEV, "spare")
    other.stop_agent()
    with other.offline():
        other.work("curl -sS http://late.unlisted.test/hello")
        other.stop_agent()
    other.remove()
    team.event("computer.revoke", workspace_id=other.id)
    assert [each["host"] for each in team.events("computer.egress", workspace_id=other.id)] == ["late.unlisted.test"]


def test_git_gh_and_models_are_a_workspaces_and_no_secret_comes_here(team, computer):
    repo, secret = team.repo(cloned=False), computer.read("running.json")["secret"]
    team.cli("policy set profile open")
    try:
        said = computer.work(
            f"""{PRELUDE}
            {curl()}; echo
            git config --global credential.helper store; git ls-remote https://gitea.lab.test/opensource/lib
            printf 'url=https://me:pw@own.test\\n' | git credential approve
            git clone -q git@github.com:{repo.full_name} app; cd app; git checkout -qb topic
            git lfs install --local; git lfs track '*.bin'; head -c 3M /dev/urandom >large.bin
            head -c 3M /dev/urandom >large; change a; git push -qu origin topic
            gh pr create --title One --body Text; gh api repos/{repo.full_name}; gh auth token
            git clone -q -b topic -c filter.lfs.smudge='git-lfs smudge %f' {repo.url} ../again
            cmp large.bin ../again/large.bin; cmp large ../again/large
            git log -1 --format=%ae; env; ! git ls-remote https://github.com/acme/app
            """
        )
    finally:
        team.cli("policy unset profile")
    assert "pong" in said and f"\n{DEV}\n" in said and "is not granted to you" in said
    assert "LABSECRET" not in said + computer.run("grep -rl LABSECRET .config app/.git || :").stdout
    # git offers a proxy's password to the member's helper, which would keep it past `unenrol`.
    assert computer.run("cat .git-credentials").stdout == "https://me:pw@own.test\n"
    assert team.events("git.token", workspace=computer.name) == []
    assert not [each for each in team.lab.seen() if secret in json.dumps(each)]
    assert team.hub.pulls(repo.full_name)[0]["body"].startswith(f"> Opened by `{DEV}` on computer `laptop`")

    (label,) = repo.label("topic")
    assert (label["workspace"], label["member"]["name"]) == ({"id": computer.id, "name": "computer:laptop"}, DEV)
    assert label["models"] == ["anthropic/claude-haiku-4-5"]
    assert team.event("git.push", workspace_id=computer.id)["actor"] == DEV
    assert [row["calls"] for row in team.json("usage --ws computer:laptop")] == [1]
    team.cli(f"policy set model.budget_usd 0 --member {DEV}")
    assert "budget" in computer.work(curl())
    team.cli(f"policy unset model.budget_usd --member {DEV}")


@pytest.mark.long
def test_pip_installs_a_providers_sdk_which_streams_the_answer_to_a_large_prompt(computer):
    said = computer.work(f"""
        python3 -m venv --without-pip --system-site-packages sdk
        /opt/appliance/current/bin/pip --python sdk/bin/python install -q --no-compile {pypi.SDKS[0]}
        sdk/bin/python -c {shlex.quote(SDK)}
    """)
    assert said.endswith("pong\n")


@pytest.mark.long
def test_each_coding_client_runs_a_tool(team, computer):
    give_keys(team, ["openai", "gemini"])
    programs = {"*claude*linux": "claude", "*codex*linux": "codex", "node-linux": "node", "*gemini": "gemini.js"}
    for pattern, program in programs.items():
        (package,) = npm.layer().rglob(f"{pattern}*.tgz")
        folder, link = f"/opt/computers/{program}.d", f"/opt/computers/{program.removesuffix('.js')}"
        unpacking = f"mkdir -p {folder}; tar -xz -C {folder}; chmod -R a+rx {folder}"
        team.lab.run(f"{unpacking}; ln -sf $(find {folder} -type f -name {program}) {link}", package.read_bytes())
    chosen = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
    computer.run("mkdir .gemini; cat >.gemini/settings.json", stdin=json.dumps(chosen))
    for command in (
        "claude -p lab:tool --allowedTools Bash",
        "codex exec --skip-git-repo-check --sandbox danger-full-access lab:tool",
        "gemini --skip-trust --yolo -p lab:tool",
    ):
        assert computer.run(f"appliance run -- {command}").stdout.strip() == "pong tool-said-42"


def test_one_run_of_gh_does_not_narrow_what_the_next_can_see(team, computer):
    first, second = (team.repo(cloned=False).full_name for _ in range(2))
    computer.work(f"gh api repos/{first}; gh api graphql -f query='query Unnamed {{viewer {{login}}}}'")
    *_, asked = (each for each in team.lab.seen() if "query Unnamed" in each.get("body", ""))
    assert second in asked["token"]["repositories"]


def test_the_gate_holds_a_computers_push_for_a_second_person(team, computer):
    repo = team.repo(cloned=False)
    team.cli("policy set gate.enabled true")
    team.cli("gate add branch main")
    try:
        script = f"{PRELUDE}\ngit clone -q {repo.url} held; cd held; change a; git push 2>&1"
        with computer.spawn(computer.governed(script)) as push:
            request = team.pending_push()
            assert request["summary"].startswith(f"computer laptop ({DEV}) asks to push")
            team.cli(f"approvals allow {request['id']}")
            assert b"approved by operator" in push.communicate(timeout=30)[0]
        assert repo.label("main")[0]["gate"]["verdict"] == "approved"
    finally:
        team.cli("gate rm branch main")
        team.cli("policy unset gate.enabled")


def test_other_traffic_is_reported_and_not_blocked(team, computer):
    computer.run("curl -sS https://ungoverned.unlisted.test/hello")
    said = computer.work("""
        curl -sS 'https://allowed.test/bytes/3000000?private' | wc -c
        curl -sS http://one.unlisted.test/hello?private http://two.unlisted.test/hello
        head -c 2M /dev/zero | curl -sS --data-binary @- http://three.unlisted.test/echo | wc -c
        curl -sS https://nowhere.test || :
    """)
    assert "3000000\n" in said and said.count("hello") == 2 and "2097152" in said and "503" in said
    failed = team.event("computer.egress", host="nowhere.test")
    allowed, unlisted = (team.event("computer.egress", host=host) for host in ("allowed.test", "one.unlisted.test"))
    assert (allowed["would"], allowed["port"], allowed["reported"], allowed["actor"]) == ("allow", 443, True, DEV)
    assert 3_000_000 < allowed["bytes_in"] < 3_100_000 and allowed["bytes_out"] < 5000
    assert (unlisted["would"], unlisted["outcome"], failed["state"]) == ("deny", "observe", "failed")
    assert "not seen by the host" in unlisted["reason"]
    everything = json.dumps(team.events("computer."))
    assert "private" not in everything and "ungoverned" not in everything
    assert team.json("approvals list") == []


def test_other_users_cannot_use_the_ports(team, computer):
    running, stranger = computer.read("running.json"), Computer(team.lab)
    ports, secret = running["ports"], running["secret"]

    def statuses(who, secret, options=""):
        ask = f"curl {options} -s -o /dev/null -w '%{{http_code}} '"
        return who.run(f"""set +e
            {ask} -x http://appliance:{secret}@127.0.0.1:{ports["proxy"]} http://allowed.test/hello
            {ask} -x http://appliance:{secret}@127.0.0.1:{ports["git"]} \\
                'http://github.com/opensource/lib/info/refs?service=git-upload-pack'
            {ask} -H 'x-api-key: {secret}' http://127.0.0.1:{ports["model"]}/anthropic/v1/models
            {ask} --unix-socket {shlex.quote(running["gh_socket"])} http://api.github.com/user; :
        """).stdout.split()

    assert statuses(computer, secret) == ["200"] * 4
    assert statuses(computer, "0" * 32)[:3] == ["407", "407", "401"]
    assert statuses(stranger, secret) == ["403", "403", "403", "000"]
    assert statuses(computer, secret, "--interface lo")[:3] == ["200"] * 3
    assert statuses(stranger, secret, "--interface lo")[:3] == ["403"] * 3
    assert secret not in computer.work("ps -eww -o args")
    assert "Permission denied" in stranger.refused(f"cat {shlex.quote(computer.folder)}/running.json")
    # Nor can anyone but the front door tell a broker that it is a computer.
    introducing = f"""
        import socket, struct
        connection = socket.socket(socket.AF_UNIX)
        connection.connect("/run/appliance/git/computers.sock")
        try:
            connection.send(struct.pack("32p16p", b"{computer.id}", b"gh 1") + b"GET /user HTTP/1.1\\r\\nHost: api.github.com\\r\\n\\r\\n")
            print(connection.recv(12).decode())
        except ConnectionError:
            print()
    """.replace("\n        ", "\n")  # noqa: E501
    assert stranger.run("python3", stdin=introducing).stdout == "\n"
    as_the_door = "setpriv --reuid appliance-frontdoor --regid appliance-frontdoor --clear-groups python3"
    assert team.lab.run(as_the_door, stdin=introducing).stdout == "HTTP/1.1 200\n"


def test_reports_outlast_being_offline_and_a_crash_and_come_once(team, computer):
    hosts, before = [f"n{number}.unlisted.test" for number in range(20)], computer.read("running.json")
    with computer.offline():
        fetching = "curl -sS " + " ".join(f"http://{host}/hello" for host in hosts)
        script = f"{fetching} | grep -o hello | wc -l; sleep 2; exec curl -sSN https://allowed.test/drip"
        with computer.spawn(computer.governed(script)) as shell:
            assert b"work again once it answers" in shell.stderr.readline()
            assert [shell.stdout.readline(), shell.stdout.readline()] == [b"20\n", b"drip 000\n"]
            team.lab.run(f"kill -9 {before['pid']}")
        assert "appliance: cannot reach" in computer.work("! git ls-remote https://github.com/opensource/lib")
        assert computer.json("computer status")["waiting_reports"] >= 21
    assert computer.json("computer status")["connected"]
    assert "died" in team.event("computer.gap")["reason"]
    assert [each["host"] for each in team.events("computer.egress") if each["host"] in hosts] == hosts
    # So the shells that were open go on working.
    assert [computer.read("running.json")[key] for key in ("ports", "secret")] == [before["ports"], before["secret"]]


def test_a_call_waits_out_a_restart_of_the_front_door(team, computer):
    with computer.spawn(computer.governed(f"echo; read; {curl()}")) as shell:
        shell.stdout.readline()
        supervise(team.lab, "restart", "frontdoor")
        assert shell.communicate(b"\n", timeout=30)[0].endswith(b"\n200")


@pytest.mark.parametrize(
    ("cut", "mend", "why"),
    [
        ("policy set computers.enabled false", "policy set computers.enabled true --accept-risk", "are off"),
        ("policy set computers.granted false", "policy set computers.granted true", "is not granted"),
        (f"member suspend {DEV}", f"member resume {DEV}", "is suspended"),
        ("computer revoke laptop", None, "has been revoked"),
    ],
)
def test_it_is_cut_within_two_seconds(team, computer, cut, mend, why):
    script = f"{DRIP} || :; git ls-remote https://github.com/opensource/lib 2>&1"
    with computer.spawn(computer.governed(script)) as shell:
        assert shell.stdout.readline().startswith(b"event: ")
        hangups = sum(each["kind"] == "hangup" for each in team.lab.seen())
        team.cli(cut)
        began = time.monotonic()
        eventually(lambda: sum(each["kind"] == "hangup" for each in team.lab.seen()) > hangups)
        assert time.monotonic() - began < 2
        assert why.encode() in shell.communicate(timeout=30)[0]
    assert why in computer.refused("appliance run -- true")
    if mend:
        team.cli(mend)
