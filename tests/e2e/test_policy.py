"""Profiles, approvals, and the way from observe to deny."""

import json
import shlex

from appliance.approvals import MOST_PENDING_PER_WORKSPACE
from tests.e2e.driving import eventually, fresh_name


def only_request(org):
    (request,) = eventually(lambda: org.json("approvals list"))
    return request


def test_a_strict_member_loses_observe_and_sudo_at_once_and_a_colleague_does_not(org):
    org.cli("policy set egress.mode observe")
    for email in ("ann@a.test", "bob@a.test"):
        org.cli(f"member add {email}")
    ann, bob = org.workspace(owner="ann@a.test"), org.workspace(owner="bob@a.test")
    anns, bobs = ann.drip("unlisted.test"), bob.drip("unlisted.test")
    shell = ann.spawn("sudo sh -c 'echo ready; exec sleep 600'; echo root ended; sudo true || echo no sudo")
    assert shell.stdout.readline() == b"ready\n"

    org.cli("policy set profile strict --member ann@a.test")
    assert (anns.wait(2) != 0, bobs.poll()) == (True, None)
    assert shell.communicate(timeout=5)[0] == b"root ended\nno sudo\n"
    assert bob.run("id -u", root=True).stdout == "0\n"
    bobs.terminate()
    change = org.event("policy.set", key="profile")
    assert (change["member"], change["before"], change["after"]) == ("ann@a.test", "guarded", "strict")
    assert org.workspace(owner="ann@a.test").run("id -u", root=True, check=False).stdout == ""

    org.cli("policy unset profile --member ann@a.test")
    assert ann.run("id -u", root=True).stdout == "0\n"
    assert ann.fetch("https://unlisted.test/hello") == "hello\n"


def test_an_attempt_to_loosen_names_the_layer_that_forbids_it(org):
    org.cli("member add ann@a.test")
    assert (
        "the organisation holds it at guarded"
        in org.cli("policy set profile open --member ann@a.test", check=False).stderr
    )
    org.cli("policy set profile open")
    org.cli("policy set profile metered --member ann@a.test")
    assert org.json("policy show --member ann@a.test")["settings"]["profile"] == {
        "value": "metered",
        "set_by": "the member's policy",
    }


def test_explain_gives_the_sentence_that_the_workspace_and_the_record_get(org, workspace):
    org.cli("egress block '*.unlisted.test'")
    explained = org.json("policy explain http://A.unlisted.test./x")
    assert (explained["outcome"], explained["rule"]) == ("deny", "deny *.unlisted.test (the organisation)")
    assert workspace.fetch("http://a.unlisted.test/").startswith(explained["reason"])
    assert org.event("egress.refuse")["reason"] == explained["reason"]
    assert (
        "blocked by the organisation"
        in org.cli(f"egress allow a.unlisted.test --ws {workspace.name}", check=False).stderr
    )
    assert org.json("approvals list") == []


def test_a_suspended_members_workspaces_stop_and_stay_stopped(org):
    org.cli("member add ann@a.test")
    workspace = org.workspace(owner="ann@a.test")
    download = workspace.drip()
    org.cli("member suspend ann@a.test")
    assert download.wait(2) != 0
    for attempt in (f"ws start {workspace.name}", "ws create another --owner ann@a.test"):
        assert "suspended" in org.cli(attempt, check=False).stderr
    org.cli("member resume ann@a.test")
    org.cli(f"ws start {workspace.name}")
    assert workspace.fetch("https://allowed.test/hello") == "hello\n"


def test_a_refused_host_becomes_one_request_and_its_grant_reaches_that_workspace_alone(org, workspace):
    neighbour = org.workspace()
    for url in ("https://unlisted.test/", "http://UNLISTED.test./"):
        for proxy in (True, False):
            workspace.fetch(url, proxy)
    request = only_request(org)
    assert (request["kind"], request["subject"], workspace.name in request["summary"]) == (
        "egress",
        "unlisted.test",
        True,
    )
    assert f"appliance approvals allow {request['id']}" in workspace.run("appliance why").stdout
    assert "unlisted.test" not in neighbour.run("appliance why").stdout

    org.lab.run(f"appliance approvals allow {request['id']} --for 1h")
    assert workspace.fetch("https://unlisted.test/hello") == "hello\n"
    assert "It is allowed now" in workspace.run("appliance why unlisted.test").stdout
    assert org.json("approvals list") == []
    assert "403" in neighbour.fetch("https://unlisted.test/hello")
    assert "until" in org.event("approval.decide", request=request["id"], state="allowed")["reason"]


def test_a_grant_for_the_member_or_the_organisation_settles_the_requests_that_it_answers(org):
    org.cli("member add ann@a.test")
    first, second, other = (org.workspace(owner="ann@a.test"), org.workspace(owner="ann@a.test"), org.workspace())
    for workspace in (first, second, other):
        workspace.fetch("https://unlisted.test/")
    requests = eventually(lambda: len(found := org.json("approvals list")) == 3 and found)
    org.cli(f"approvals allow {requests[0]['id']} --scope member")
    assert second.fetch("https://unlisted.test/hello") == "hello\n"
    assert only_request(org)["workspace"] == other.name
    org.cli(f"approvals allow {requests[2]['id']} --scope org")
    assert org.workspace().fetch("https://unlisted.test/hello") == "hello\n"


def test_a_denied_request_is_not_made_again(org, workspace):
    workspace.fetch("https://unlisted.test/")
    denied = only_request(org)["id"]
    org.cli(f"approvals deny {denied}")
    workspace.fetch("http://unlisted.test/")
    assert "denied by operator" in workspace.run("appliance why").stdout
    assert org.json("approvals list") == []
    assert "already denied" in org.cli(f"approvals allow {denied}", check=False).stderr


def test_nothing_in_a_workspace_can_approve(org, workspace):
    workspace.fetch("https://unlisted.test/")
    request = only_request(org)
    route = f"v1/orgs/{org.name}/approvals/{request['id']}/allow"
    assert (
        workspace.run(f"curl -s -w '%{{http_code}}' -o /dev/null --json {{}} http://appliance.internal/{route}").stdout
        == "404"
    )
    assert workspace.run(f"appliance approvals allow {request['id']}", root=True, check=False).returncode != 0
    assert only_request(org) == request
    org.lab.run(f"curl -sf --unix-socket /run/appliance/control/operator.sock --json {{}} http://api/{route}")
    assert workspace.fetch("https://unlisted.test/hello") == "hello\n"


def test_pending_requests_are_capped_for_each_workspace(org, workspace):
    workspace.run(f"curl -s 'http://h[1-{MOST_PENDING_PER_WORKSPACE + 5}].unlisted.test/'")
    assert f"already has {MOST_PENDING_PER_WORKSPACE} waiting" in workspace.run("appliance why").stdout
    assert len(org.json("approvals list")) == MOST_PENDING_PER_WORKSPACE
    org.workspace().fetch("https://unlisted.test/")
    eventually(lambda: len(org.json("approvals list")) == MOST_PENDING_PER_WORKSPACE + 1)


def test_a_webhook_announces_a_request_and_its_address_stays_secret(lab, org, workspace):
    token = fresh_name("token")
    org.cli("credential set approvals-webhook", stdin=f"https://hooks.unlisted.test/echo?key={token}\n".encode())
    workspace.fetch("https://unlisted.test/")
    request = only_request(org)
    assert org.event("approval.announce", request=request["id"])["outcome"] == "ok"
    (posted,) = [entry for entry in lab.seen() if token in entry.get("path", "")]
    body = json.loads(posted["body"])
    assert (posted["scheme"], body["id"], body["subject"]) == ("https", request["id"], "unlisted.test")
    assert token not in json.dumps(org.events())


def test_a_webhook_that_fails_is_tried_again(lab, org, workspace):
    path = f"/{fresh_name('missing')}"
    org.cli("credential set approvals-webhook", stdin=f"http://hooks.unlisted.test{path}".encode())
    workspace.fetch("https://unlisted.test/")
    eventually(lambda: [entry.get("path") for entry in lab.seen()].count(path) == 2)


def test_from_observe_to_deny(lab, org, workspace):
    org.cli("policy set egress.mode observe")
    workspace.run(
        "curl -s https://allowed.test/hello https://a.unlisted.test/hello http://a.unlisted.test/hello https://b.unlisted.test/hello"
    )
    suggested = org.cli("egress suggest").stdout
    assert [line.split()[0] for line in suggested.splitlines()] == ["a.unlisted.test", "b.unlisted.test"]

    lab.put("/tmp/draft", suggested.splitlines()[0])
    (finding,) = org.json("policy rehearse /tmp/draft")
    assert (finding["workspace"], finding["host"], finding["was"]) == (workspace.name, "b.unlisted.test:443", "observe")
    assert "refused nothing" in org.cli("policy rehearse -", stdin=suggested.encode()).stdout

    still_open = workspace.drip("c.unlisted.test")
    lab.run(f"printf %s {shlex.quote(suggested)} | appliance egress allow --file - --org {org.name}")
    org.cli("policy set egress.mode deny")
    assert still_open.wait(2) != 0
    assert workspace.fetch("https://b.unlisted.test/hello") == "hello\n"
