import json
import re
import threading
from itertools import pairwise

import pytest

from appliance.agent.api.app import ROUTES
from tests.agent.driving import ROOT, TOKEN, User, wait_for
from tests.agent.scripted import KEY, Provider, Step, call


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Provider() as provider:
        user = User(tmp_path_factory.mktemp("served"), provider)
        with user.server() as api:
            yield user, api


@pytest.fixture
def api(served):
    user, api = served
    user.provider.script.clear()
    user.configure("")
    api.user, api.provider = user, user.provider
    return api


def names(events):
    return [event["event"] for event in events]


def test_every_route_needs_the_token_and_the_right_host_and_origin(api):
    for route in ROUTES:
        for wrong in ("", "Bearer wrong", f"Basic {TOKEN}"):
            refused = api.request(min(route.methods), route.path, headers={"authorization": wrong})
            assert refused.json()["error"]["status"] == refused.status_code == 401
    assert api.get("/health", headers={"authorization": ""}).json()["status"] == "ok"
    assert api.get("/v1/threads", headers={"authorization": "", "x-appliance-runtime-token": TOKEN}).is_success
    assert api.get("/v1/threads", headers={"host": "localhost:1", "origin": "http://localhost:1"}).is_success
    for headers in ({"host": "evil.test"}, {"host": "evil.test@localhost"}, {"origin": "http://localhost:1"}):
        assert api.get("/v1/threads", headers=headers).status_code == 403


def test_a_token_is_made_and_not_printed_and_no_auth_is_for_loopback(user):
    with user.server(token=None) as api:
        token = user.run("agent", "config", "token").stdout.strip()
        assert api.get("/v1/threads").status_code == 401
        assert api.get("/v1/threads", headers={"authorization": f"Bearer {token}"}).is_success
    assert token not in api.process.said
    with user.server("--insecure-no-auth", token=None) as api:
        assert api.get("/v1/threads").is_success
        assert api.post("/v1/threads", headers={"origin": "https://evil.test"}).status_code == 403
        assert api.get("/v1/threads", headers={"host": "evil.test"}).status_code == 403
    refused = user.run("agent", "app-server", "--http", "--host", "0.0.0.0", "--insecure-no-auth", status=1)
    assert "loopback only" in refused.stderr


def test_an_approval_shows_its_diff_and_remember_grants_only_that(api):
    thread = api.thread()
    api.provider.says(*(call("write", path=path, content=text) for path, text in ("a1", "a2", "b3")))
    turn = api.turn(thread)
    events = api.events(thread, "approval.required")
    asked = events[-1]["payload"]
    assert "+1" in asked["diff"]
    assert asked["rule"]
    assert api.call("GET", thread)["pending_approvals"] == [asked]
    assert not (api.user.workspace / "a").exists()
    api.call("POST", f"{thread}/turns", {"prompt": "another"}, 409)

    api.call("POST", f"/v1/approvals/{asked['id']}", {"decision": "allow", "remember": True})
    api.call("POST", f"/v1/approvals/{asked['id']}", {"decision": "deny"}, 404)
    second = api.events(thread, "approval.required", events[-1]["seq"])[-1]["payload"]
    assert second["input"]["path"] == "b"
    api.call("POST", f"/v1/approvals/{second['id']}", {"decision": "deny"})

    assert api.finished(thread, turn)["status"] == "completed"
    assert (api.user.workspace / "a").read_text() == "2"
    assert not (api.user.workspace / "b").exists()
    assert api.call("GET", thread)["thread"]["permission_posture"] == "ask"
    log = api.user.home / "audit.log"
    assert {"remembered", "declined"} <= {json.loads(line).get("answer") for line in log.read_text().splitlines()}
    assert ": ok" in api.user.run("audit", "verify", str(log)).stdout


def test_an_approval_that_nobody_answers_is_denied(api):
    api.user.configure("approval_timeout_secs = 0.1")
    thread = api.thread(allow_shell=True)
    api.provider.says(call("bash", command="touch late"))
    api.turn(thread)
    approvals = [event for event in api.events(thread) if event["event"].startswith("approval.")]
    assert names(approvals) == ["approval.required", "approval.timeout", "approval.decided"]
    assert approvals[-1]["payload"]["decision"] == "deny"
    assert not (api.user.workspace / "late").exists()


def test_steering_reaches_the_model_and_an_interrupt_keeps_what_was_said(api):
    thread, first = api.thread(), threading.Event()
    api.provider.says(Step("Working", hold=first), Step("Half of it", hold=threading.Event()))
    turn = api.turn(thread)
    path = f"{thread}/turns/{turn['id']}"
    api.events(thread, "item.delta")
    assert api.call("POST", f"{path}/steer", {"prompt": "STEERED"})["steer_count"] == 1
    first.set()
    wait_for(lambda: api.call("GET", thread)["items"][-1]["detail"] == "Half of it")
    assert "STEERED" in json.dumps(api.provider.requests[-1])

    api.call("POST", f"{path}/interrupt")
    assert api.finished(thread, turn)["status"] == "interrupted"
    api.call("POST", f"{path}/interrupt", status=409)
    api.call("POST", f"{path}/steer", {"prompt": "late"}, 409)
    api.finished(thread, api.turn(thread))
    assert "Half of it" in json.dumps(api.provider.requests[-1])


def test_events_have_no_gap_or_repeat_across_reconnects_and_a_kill(user, provider):
    provider.says("Elsewhere.", Step([f"{n} " for n in range(2000)], hold=threading.Event()))
    with user.server() as api:
        thread, other = api.thread(), api.thread()
        api.finished(other, api.turn(other))
        turn = api.turn(thread)
        seen = api.events(thread, "item.delta")
        for _ in range(5):
            seen += api.events(thread, "item.delta", headers={"last-event-id": str(seen[-1]["seq"])})
        # Another process must not take a live turn for an abandoned one.
        assert "still running" in user.run("agent", "exec", "--resume", turn["thread_id"], "go", status=1).stderr
        assert api.call("GET", thread)["turns"][0]["status"] == "in_progress"
    with user.server() as api:
        seen += api.events(thread, since=seen[-1]["seq"])
        assert seen == api.events(thread)
        assert all(later["previous_seq"] == earlier["seq"] for earlier, later in pairwise(seen))
        assert api.events(thread, params={"replay_limit": 2}) == seen[-2:]
        detail = api.call("GET", thread)
        assert [each["status"] for each in (detail["turns"][0], detail["items"][-1])] == ["interrupted"] * 2
        assert detail["items"][-1]["detail"] == "".join(event["payload"].get("delta", "") for event in seen)
        assert api.finished(thread, api.turn(thread))["status"] == "completed"


def test_threads_sessions_forks_and_usage(api):
    thread = api.thread(model="claude-haiku-4-5", system_prompt="Be terse.", reasoning_effort="high")
    api.finished(thread, api.turn(thread, f"Remember PELICAN and {KEY}"))
    thread_id, session = thread.rpartition("/")[2], thread.replace("threads", "sessions")
    assert "Be terse." in json.dumps(api.provider.requests[-1])
    assert "bash" not in [tool["name"] for tool in api.provider.requests[-1]["tools"]]

    found = api.call("GET", "/v1/sessions?search=pelican")["sessions"]
    assert [(each["id"], each["message_count"], each["total_tokens"]) for each in found] == [(thread_id, 2, 110)]
    assert KEY not in json.dumps([api.call("GET", session), api.call("GET", thread), api.events(thread)])
    buckets = api.call("GET", "/v1/usage?group_by=thread&since=2020-01-01")["buckets"]
    used = next(bucket for bucket in buckets if bucket["key"] == thread_id)
    assert (used["input_tokens"], used["cached_tokens"], used["turns"]) == (100, 40, 1)
    assert used["cost_usd"] == pytest.approx((60 * 1 + 40 * 0.1 + 10 * 5) / 1e6)
    assert api.call("GET", "/v1/usage?until=2020-01-01T00:00:00+01:00")["buckets"] == []

    fork = f"/v1/threads/{api.call('POST', f'{thread}/fork', status=201)['id']}"
    resumed = f"/v1/threads/{api.call('POST', f'{session}/resume-thread', {'mode': 'plan'}, 201)['thread_id']}"
    for copy in (fork, resumed):
        api.finished(copy, api.turn(copy))
        assert "PELICAN" in json.dumps(api.provider.requests[-1])
    assert [tool["name"] for tool in api.provider.requests[-1]["tools"]] == ["read", "search"]
    assert api.finished(fork, api.call("POST", f"{fork}/compact", status=202)["turn"])["status"] == "completed"
    assert len(api.call("GET", thread)["turns"]) == 1

    assert api.call("PATCH", session, {"archived": True})["changes"] == {"archived": True}
    assert thread_id not in [each["id"] for each in api.call("GET", "/v1/threads")]
    assert [each["id"] for each in api.call("GET", "/v1/threads?archived_only=true")] == [thread_id]
    assert api.call("POST", f"{thread}/resume")["id"] == thread_id
    for each in (thread, fork, resumed):
        api.call("DELETE", each.replace("threads", "sessions"), status=204)
        api.call("GET", each, status=404)
    assert not [file for file in api.user.home.glob("threads/*.db*") if b"PELICAN" in file.read_bytes()]


def test_bad_input_names_its_cause(api):
    thread = api.thread()
    for method, path, body, status, cause in [
        ("POST", "/v1/threads", {"mode": "wild"}, 400, "mode"),
        ("POST", "/v1/threads", {"disalowed_tools": []}, 400, "did you mean disallowed_tools"),
        ("POST", "/v1/threads", {"workspace": "/no/such\0"}, 400, "not a folder"),
        ("POST", "/v1/threads", {"model_provider": "../x"}, 400, "no provider"),
        ("POST", "/v1/threads", [], 400, "JSON object"),
        ("PATCH", thread, {}, 400, "at least one"),
        ("POST", f"{thread}/turns", {"prompt": " "}, 400, "prompt"),
        ("POST", f"{thread}/turns", {"prompt": "x" * (5 << 20)}, 400, "limit"),
        ("POST", f"{thread}/turns/none/interrupt", None, 404, "no turn"),
        ("GET", f"{thread}/events?replay_limit=5000", None, 400, "replay_limit"),
        ("GET", "/v1/threads/none/events", None, 404, "no thread"),
        ("GET", "/v1/usage?since=yesterday", None, 400, "since"),
        ("POST", "/v1/approvals/none", {"decision": "maybe"}, 400, "decision"),
        ("DELETE", thread, None, 405, "not allowed"),
    ]:
        assert cause in api.call(method, path, body, status)["error"]["message"]


def test_the_manual_lists_every_route_and_event():
    manual = (ROOT / "docs/agent-api.md").read_text()
    for route in ROUTES:
        assert f"`{min(route.methods)} {re.sub('{([a-z]+)}', lambda found: found[1].upper(), route.path)}`" in manual
    source = "".join(file.read_text() for file in (ROOT / "appliance/agent").glob("*.py"))
    events = set(re.findall(r'"((?:thread|turn|item|approval|sandbox)\.[a-z_]+)"', source))
    assert len(events) > 15
    assert not [name for name in events if f"`{name}`" not in manual]
