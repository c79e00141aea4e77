"""Hosted chat: who may use it, what governs it, and what becomes of a turn."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.e2e.chat_driving import FULL_ACCESS, Chat, bash, calls, chat_in, sleepers, write
from tests.e2e.client_driving import Laptop
from tests.e2e.driving import Org, Workspace, eventually, supervise
from tests.e2e.web_driving import CONSOLE, Person

ALLOW, DENY = {"decision": "allow"}, {"decision": "deny"}


@pytest.fixture(scope="module")
def scene(lab):
    org = Org(lab)
    chat = chat_in(org)
    others = {role: Person.invited(org, f"{role}@{org.name}.test", role) for role in ("admin", "auditor", "member")}
    yield SimpleNamespace(chat=chat, org=org, laptop=Laptop(lab).login(chat.owner), **others)
    lab.wait_until_healthy()
    folder = f"/var/lib/appliance/chat/{org.id}"
    assert lab.run(f"ls {folder}").stdout
    org.remove()
    assert lab.run(f"test -e {folder}", check=False).returncode
    assert "Traceback" not in lab.run("cat /var/log/appliance/chat.log").stdout


@pytest.fixture
def chat(scene):
    return scene.chat


def exists(chat, path):
    return not chat.workspace.run(f"test -e {path}", check=False).returncode


def test_a_call_waits_for_its_owner_and_is_recorded_before_it_runs(chat, scene):
    thread, answers = chat.thread(), [ALLOW, DENY]

    def decide(approval):
        assert not exists(chat, approval["command"].split()[1])
        for other in (scene.admin, scene.member):
            assert chat.by(other).call("POST", f"approvals/{approval['id']}", ALLOW).status == 403
        return answers.pop(0)

    ran = thread.run(calls(bash("touch allowed PRIVATE"), bash("touch declined")), decide)
    assert [call["decision"] for call in ran.calls] == ["ran", "declined"], ran.turn
    assert exists(chat, "allowed") and not exists(chat, "declined")
    chat.org.event("agent.tool", thread=thread.id, decision="declined")
    events = chat.org.events("agent.", thread=thread.id)
    assert [(each["type"], each.get("answer") or each.get("decision")) for each in events] == [
        ("agent.turn", None),
        *(("agent.approval", "allowed"), ("agent.tool", "ran")),
        *(("agent.approval", "declined"), ("agent.tool", "declined")),
    ]
    assert {(each["actor"], each["workspace_id"], each["source"]) for each in events} == {
        (chat.owner, chat.workspace.id, "chat")
    }
    assert "PRIVATE" not in json.dumps(chat.org.events())


def test_a_call_that_cannot_be_recorded_does_not_run(chat):
    thread = chat.thread()
    turn = thread.start(calls(bash("touch unrecorded")))
    approval = thread.approval()
    supervise(chat.lab, "stop", "audit")
    try:
        chat.api("POST", f"approvals/{approval['id']}", ALLOW)
        failed = next(each for each in thread.events(turn["after_seq"]) if each["event"] == "item.failed")
    finally:
        supervise(chat.lab, "start", "audit")
    assert "cannot be recorded" in failed["payload"]["item"]["detail"]
    thread.finish(turn, lambda _: None)
    assert not exists(chat, "unrecorded")


def test_approvals_are_in_the_owners_inbox_alone(chat, scene):
    thread, inbox = chat.thread(), f"orgs/{chat.org.name}/approvals"
    turn = thread.start(calls(write("from-inbox", "a line\n"), bash("touch refused-in-inbox")))
    asked = thread.approval()["id"]
    (listed,) = eventually(lambda: scene.laptop.json("approvals list"))
    assert (listed["id"], listed["kind"], listed["subject"]) == (asked, "agent", thread.id)
    assert "+a line" in scene.laptop.run(f"appliance approvals show {asked}").stdout
    for other in (scene.admin, scene.auditor, chat.by_token("read").person):
        assert other.api("GET", inbox) == []
        assert other.call("GET", f"{inbox}/{asked}").status == 404
        assert other.call("POST", f"{inbox}/{asked}/allow", {}).status == 404
    scene.laptop.run(f"appliance approvals allow {asked}")
    chat.person.api("POST", f"{inbox}/{eventually(lambda: chat.person.api('GET', inbox))[0]['id']}/deny")
    assert [call["decision"] for call in thread.finish(turn, lambda _: None).calls] == ["ran", "declined"]
    assert chat.person.api("GET", inbox) == []


def test_nothing_in_the_workspace_reaches_its_chat_or_stands_in_for_the_proxy(chat):
    thread = chat.thread()
    turn = thread.start(calls(bash("true")))
    url = f"{CONSOLE}/v1/{chat.base}/approvals/{thread.approval()['id']}"
    posting = f"curl -fksS -m 5 -H \"Authorization: Bearer $APPLIANCE_MODEL_KEY\" --json '{json.dumps(ALLOW)}' {url}"
    assert chat.workspace.run(posting, check=False).returncode
    assert not any(
        exists(chat, path) for path in ("/var/lib/appliance", "/run/appliance/chat", "/run/appliance/chat-models")
    )
    assert thread.finish(turn, lambda _: DENY).calls[0]["decision"] == "declined"
    # The proxy's socket is on the host, and is the chat daemon's alone. That daemon answers only control.
    socket = f"/run/appliance/chat-models/{chat.workspace.id}"
    assert chat.lab.run(f"stat -c '%a %U' {socket}").stdout == "600 appliance-chat\n"
    program = "from appliance.wire.chat import *; print(type(CHAT.ask(ListWaiting(), AllWaiting, patience=0)).__name__)"
    asking = "cd /; runuser -u %s -- /opt/appliance/current/bin/python -I -c '" + program + "'"
    answers = [
        chat.lab.run(asking % user, check=False).stdout for user in ("appliance-control", "appliance-git", "nobody")
    ]
    assert answers == ["AllWaiting\n", "", ""]


def test_model_calls_pass_the_proxy_with_its_policy_and_budgets(chat):
    org, only_here = chat.org, f"--ws {chat.workspace.name}"
    turn = chat.thread().run("lab:input=777").turn
    assert (turn["status"], turn["effective_provider"]) == ("completed", "anthropic")
    assert org.event("model.", input_tokens=777)["workspace_id"] == chat.workspace.id
    assert "use one of anthropic" in chat.call("POST", "threads", {"model_provider": "openai"}).json["error"]["message"]
    org.cli("credential set openai", stdin=b"sk-LABSECRET-chat")
    try:
        for allowed, chosen in {
            "gpt-5": "openai/gpt-5",
            "anthropic/claude-haiku-*": "anthropic/claude-haiku-4-5",
        }.items():
            org.cli(f"policy set model.allow '{allowed}' {only_here}")
            turn = chat.thread().run("hello").turn
            assert (turn["status"], f"{turn['effective_provider']}/{turn['effective_model']}") == ("completed", chosen)
        assert "not an allowed model" in chat.thread(model="claude-opus-4-5").run("hello").turn["error"]
        org.cli(f"policy set model.budget_usd 0 {only_here}")
        assert "budget" in chat.thread().run("hello").turn["error"]
    finally:
        for key in ("model.allow", "model.budget_usd"):
            org.cli(f"policy unset {key} {only_here}")


def test_the_profile_caps_the_posture_also_during_a_turn(scene):
    chat = chat_in(scene.org)
    thread, strict = chat.thread(), f"policy set profile strict --member {chat.owner}"
    chat.org.cli(f"policy set model.budget_usd 100 --member {chat.owner}")
    waiting = bash("echo begun; until test -e go; do sleep 0.05; done")
    turn = thread.start(calls(waiting, bash("touch later")), **FULL_ACCESS)
    thread.until_printed(turn, "begun")
    chat.org.cli(strict)
    chat.workspace.run("touch go")
    ran = thread.finish(turn, lambda _: DENY)
    assert [call["decision"] for call in ran.calls] == ["ran", "declined"], ran.turn
    unattended = thread.run(calls(bash("touch later")), watcher="nobody", **FULL_ACCESS)
    assert (unattended.turn["approval_posture"], unattended.turn["termination_reason"]) == ("ask", "approval_required")
    assert not exists(chat, "later")


def test_revoking_a_token_cuts_its_streams_and_turns_and_no_others(chat):
    assert chat.by_token("read").call("GET", "threads").json["error"]["status"] == 403
    assert chat.by(Person(chat.lab)).call("GET", "threads").json["error"]["status"] == 401
    program, other = chat.by_token("workspaces"), chat.thread()
    thread = program.thread()
    turn, others = thread.busy(), other.start(calls(bash("true")))
    stream, session = thread.events(), program.person.api("GET", "me")["session"]
    chat.person.api("DELETE", f"sessions/{session}")
    revoked = time.monotonic()
    list(stream)
    ended = thread.by(chat).finish(turn).turn
    assert time.monotonic() - revoked < 2
    assert (ended["status"], ended["error"]) == ("interrupted", "your session has ended; sign in again")
    assert sleepers(chat.workspace) == "0"
    assert other.finish(others, lambda _: ALLOW).turn["status"] == "completed"


def test_a_turn_starts_a_stopped_workspace_and_ends_when_that_stops(chat):
    thread = chat.thread()
    turn = thread.busy()
    chat.org.cli(f"ws stop {chat.workspace.name}")
    assert thread.finish(turn).turn["error"] == f"{chat.workspace.name} was stopped"
    assert chat.person.api("GET", f"orgs/-/workspaces/{chat.workspace.name}")["state"] == "stopped"
    assert thread.outputs(bash("echo awake")) == ["awake"]


def test_a_killed_daemon_leaves_turns_interrupted_and_no_process(chat):
    thread = chat.thread()
    turn = thread.busy()
    chat.lab.run("kill -9 $(pgrep -u appliance-chat)")
    eventually(lambda: sleepers(chat.workspace) == "0")
    chat.lab.wait_until_healthy()
    assert thread.finish(turn).turn["status"] == "interrupted"
    seqs = [(each["previous_seq"], each["seq"]) for each, _ in zip(thread.events(), range(5), strict=False)]
    assert [previous for previous, _ in seqs[1:]] == [seq for _, seq in seqs[:-1]]
    assert thread.outputs(bash("echo again")) == ["again"]


def test_a_worker_that_is_stuck_holds_up_no_other_workspace_and_no_revocation(chat):
    program = chat.by_token("workspaces")
    thread, session = program.thread(), program.person.api("GET", "me")["session"]
    turn, store = thread.busy(), f"/var/lib/appliance/chat/{chat.org.id}/{chat.workspace.id}/history/threads.db"
    worker = chat.lab.run(f"find /proc/[0-9]*/fd -lname {store} 2>/dev/null || :").stdout.split("/")[2]
    chat.lab.run(f"kill -STOP {worker}")
    neighbour = Chat(chat.person, Workspace(chat.org, chat.person.api("POST", "orgs/-/workspaces", {"name": "next"})))
    assert neighbour.thread().outputs(bash("echo free")) == ["free"]
    chat.person.api("DELETE", f"sessions/{session}")
    eventually(lambda: sleepers(chat.workspace) == "0", 2)
    assert thread.by(chat).finish(turn).turn["status"] == "interrupted"


@pytest.mark.long
def test_a_turn_outlasts_restarts_of_the_other_daemons(chat):
    thread = chat.thread()
    waiting = bash("echo begun; until test -e restarted; do sleep 0.05; done")
    turn = thread.until_printed(thread.start(calls(waiting, bash("echo after")), **FULL_ACCESS), "begun")
    supervise(chat.lab, "restart", "hostd", "control", "model", "frontdoor")
    chat.lab.wait_until_healthy()
    chat.workspace.run("touch restarted")
    assert [call["detail"] for call in thread.finish(turn).calls] == ["begun", "after"]


@pytest.mark.long
def test_a_workspace_has_only_so_many_turns_and_its_worker_ends_when_idle(chat):
    threads = [chat.thread() for _ in range(65)]
    turns = [each.start(calls(bash("true"))) for each in threads[:64]]
    assert chat.call("POST", f"{threads[64].path}/turns", {"prompt": "one more"}).status == 429
    for thread, turn in zip(threads, turns, strict=False):
        assert thread.finish(turn, lambda _: ALLOW).turn["status"] == "completed"
    holders = f"find /proc/[0-9]*/fd -lname '*/{chat.workspace.id}/history/threads.db' 2>/dev/null || :"
    assert chat.lab.run(holders).stdout
    time.sleep(60)
    eventually(lambda: not chat.lab.run(holders).stdout)
    assert threads[64].run("one more").turn["status"] == "completed"


def test_history_is_private_until_a_setting_shares_it_and_then_readings_are_recorded(chat, scene):
    thread, org = chat.thread(), chat.org
    thread.run("a private thought")
    history = f"orgs/{org.name}/chats/{chat.workspace.name}"

    def statuses(person):
        tried = ("GET", f"{chat.base}/{thread.path}"), ("GET", f"{history}/export"), ("POST", f"{chat.base}/threads")
        return [person.call(*each).status for each in (*tried, ("DELETE", f"{history}?thread=thr_{'0' * 16}"))]

    assert [statuses(each) for each in (scene.admin, scene.auditor, scene.member)] == [[403] * 4] * 3
    org.cli("policy set chat.readers all")
    assert [statuses(each) for each in (scene.admin, scene.auditor, scene.member)] == [
        [200, 200, 403, 404],
        [200, 200, 403, 403],
        [403] * 4,
    ]
    stream = thread.by(chat.by(scene.auditor)).events()
    read = org.events("agent.history", actor=f"auditor@{org.name}.test", member=chat.owner)
    assert [(each["action"], each["thread"]) for each in read] == [("read", thread.id), ("export", None)]
    assert not org.events("agent.history", actor=chat.owner)
    org.cli("policy unset chat.readers")
    list(stream)
    assert statuses(scene.auditor) == [403] * 4


def test_history_outlives_its_workspace_until_it_is_deleted(scene):
    laptop, org, person = scene.laptop, scene.org, scene.chat.person
    chat = Chat(person, Workspace(org, laptop.json("ws create gone")))
    kept, erased = chat.thread(), chat.thread()
    kept.run("remember quinces")
    erased.run("forget medlars")
    laptop.run(f"appliance chat rm gone --thread {erased.id} --yes && appliance ws rm gone --yes")
    stored = f"grep -rlE %s /var/lib/appliance/chat/{org.id}/{chat.workspace.id}"
    assert not org.lab.run(stored % "medlars", check=False).stdout and org.lab.run(stored % "quinces").stdout
    (listed,) = [each for each in laptop.json("chat list") if each["workspace"] == "gone"]
    assert (listed["id"], listed["removed"]) == (chat.workspace.id, True)
    laptop.run("appliance ws create gone")
    assert laptop.json("chat list gone") == []
    exported = laptop.run(f"appliance chat export {listed['id']} -o saved && cat saved").stdout.splitlines()
    assert [(each["type"], each.get("detail")) for each in map(json.loads, exported)] == [
        ("thread", None),
        ("turn", None),
        ("item", "remember quinces"),
        ("item", "pong"),
    ]
    assert "has been removed" in person.call("POST", f"orgs/-/workspaces/{listed['id']}/agent/v1/threads").body.decode()
    assert scene.member.call("DELETE", f"orgs/-/chats/{listed['id']}").status == 403
    scene.admin.api("DELETE", f"orgs/-/chats/{listed['id']}")
    assert not org.lab.run(stored % "quinces", check=False).stdout
    assert "there is no history" in laptop.refused(f"appliance chat export {listed['id']}")
    deleted = org.events("agent.history", action="delete", workspace="gone")
    assert [each["thread"] for each in deleted] == [erased.id, None]


def test_a_full_history_ends_turns_and_takes_nothing_more_until_there_is_room(chat):
    thread = chat.thread()
    turn, filler = thread.busy(), f"/var/lib/appliance/chat/{chat.org.id}/{chat.workspace.id}/history/filler"
    chat.lab.run(f"truncate -s 256M {filler}")
    assert "limit of 256 MB" in thread.finish(turn).turn["error"]
    assert chat.call("POST", f"{thread.path}/turns", {"prompt": "more"}).status == 409
    assert chat.call("DELETE", f"sessions/{thread.id}").status == 204
    chat.lab.run(f"rm {filler}")
    assert chat.thread().run("hello").turn["status"] == "completed"


def test_exec_runs_a_governed_task_in_one_line(chat, scene):
    laptop, run = scene.laptop, f"appliance agent exec --ws {chat.workspace.name}"
    folder = chat.folder()
    said = laptop.run(f"{run} -C {folder} --auto --output-format stream-json '{calls(bash('pwd'))}'").stdout
    lines = {line["type"]: line for line in map(json.loads, said.splitlines())}
    assert lines["tool_result"]["output"] == folder == lines["metadata"]["meta"]["workspace"]
    session = lines["metadata"]["meta"]["session_id"]
    resumed = laptop.run(f"{run} --resume {session[:12]} '{calls(bash('touch x'))}'", check=False)
    assert resumed.returncode == 3 and f"--ws {chat.workspace.name} --resume {session}" in resumed.stderr
    assert chat.lab.run(f"{run} --org {chat.org.name} hello").stdout == "pong\n"
    (newer, *_), elsewhere = chat.api("GET", "threads"), chat.folder()
    for options, expected in {
        f"-C {folder.rpartition('/')[2]}/ --continue": (session, folder),
        f"-C {elsewhere} --resume {newer['id']}": (newer["id"], newer["workspace"]),
    }.items():
        went_on = json.loads(laptop.run(f"{run} {options} --json hello").stdout)
        assert (went_on["session_id"], went_on["workspace"]) == expected
    assert "no thread to continue in" in laptop.refused(f"{run} -C {elsewhere} --continue hello")
    chat.api("PATCH", f"threads/{session}", {"archived": True})
    assert session in [each["id"] for each in laptop.json(f"chat list {chat.workspace.name}")]
    assert "no workspace named none" in laptop.refused("appliance agent exec --ws none hello")
    running = laptop.spawn(f"exec {run} --auto --output-format stream-json '{calls(bash('sleep 4321'))}'")
    eventually(lambda: sleepers(chat.workspace) == "1", 30)
    running.send_signal(signal.SIGINT)
    assert running.communicate(timeout=30)[0].count(b'"type":"done"') == 1
    assert (running.returncode, sleepers(chat.workspace)) == (130, "0")


def test_bad_requests_get_the_runtime_apis_errors(chat):
    url, thread = f"{CONSOLE}/v1/{chat.base}", chat.thread()
    for method, path, body, status in [
        ("POST", "threads", b"{", 400),
        ("POST", "threads", b'{"workspace": "a\\u0000b"}', 400),
        ("POST", f"{thread.path}/turns", b'{"prompt": "\\ud800"}', 400),
        ("GET", "threads/%ff%00", None, 404),
        ("GET", "threads?limit=x", None, 400),
        ("GET", "..%2Fexport", None, 404),
    ]:
        answer = chat.person.request(method, f"{url}/{path}", body)
        assert (answer.status, answer.json["error"]["status"]) == (status, status), answer


def test_the_label_names_the_threads_that_changed_the_workspace(team):
    team.cli("credential set anthropic", stdin=b"sk-ant-LABSECRET-chat")
    repo, run = team.repo(), f"agent exec --ws {team.home.name} --json"

    def thread_of(options, *made):
        return json.loads(team.cli(f"{run} {options} '{calls(*made)}'").stdout)["session_id"]

    changer = thread_of("--auto", write("by-agent"))
    thread_of("--plan", ("read", {"path": "by-agent"}))
    team.cli(f"chat rm {team.home.name} --yes")
    repo.run("change by-hand; git push -q")
    assert [each["threads"] for each in repo.label(repo.head())] == [[changer]]
    repo.run("change by-hand; git push -q")
    assert [each["threads"] for each in repo.label(repo.head())] == [[]]
    waiting = "touch ~/begun; until test -e ~/pushed; do sleep 0.05; done"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(thread_of, "--auto", bash(waiting))
        eventually(lambda: not team.home.run("test -e ~/begun", check=False).returncode, 30)
        repo.run("for _ in 1 2; do change meanwhile; git push -q; done; touch ~/pushed")
        assert [each["threads"] for each in repo.label(repo.head())] == [[running.result()]]
