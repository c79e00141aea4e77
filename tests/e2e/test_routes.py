"""Every route in control's table, through the front door, as every role of two organisations and as nobody."""

import json
from itertools import count

import pytest
from websockets.exceptions import InvalidStatus

from daemons.control.api.app import route_table
from tests.e2e.driving import Org, Workspace, eventually
from tests.e2e.routes import CASES, EVERYONE, FOREIGNERS, IN_PATHS, TARGET
from tests.e2e.web_driving import CONSOLE, Person, operator_call
from tests.lab.github import GitHub

ROUTES = [f"{method} {path}" for method, path, _ in route_table()]
STATE = """import hashlib, sqlite3
dump = sqlite3.connect("file:/var/lib/appliance/control/state.db?mode=ro", uri=True).iterdump()
print(hashlib.sha256(str([line for line in dump if "outbox" not in line]).encode()).hexdigest())"""


class Scene:
    def __init__(self, lab):
        self.lab, self.org, self.other = lab, Org(lab), Org(lab)
        roles = {"owner": "member", "colleague": "member", "admin": "admin", "auditor": "auditor"}
        people = {name: Person.invited(self.org, f"{name}@routes.test", role) for name, role in roles.items()}
        for role in ("member", "admin", "auditor"):
            people[f"foreign {role}"] = Person.invited(self.other, f"{role}@foreign.test", role)
        people["operator"] = Person.invited(self.other, "operator@routes.test", "admin")
        self.other.cli("member grant operator@routes.test operator")
        Person.invited(self.org, TARGET)
        GitHub(lab).install("routes")
        for command in ("repo bind routes", "policy set attach.enabled true --accept-risk"):
            self.org.cli(command)
        self.workspace = Workspace(self.org, people["owner"].api("POST", "orgs/-/workspaces", {"name": "mine"}))
        people["owner"].api("POST", "orgs/-/workspaces", {"name": "spare"})
        reading = people["admin"].api("POST", "tokens", {"name": "reading", "scopes": ["read"]})
        attaching = people["owner"].api("POST", "orgs/-/workspaces/mine/attach-tokens", {})
        self.people = people | {
            "nobody": Person(lab),
            "admin's reading token": Person(lab, reading["token"]),
            "owner's attach token": Person(lab, attaching["secret"]),
        }
        self.job = people["owner"].api("POST", "orgs/-/images/builds", {"name": "none", "dockerfile": "FROM scratch"})
        people["owner"].api("POST", f"orgs/-/jobs/{self.job['id']}/cancel")
        eventually(lambda: people["owner"].api("GET", f"orgs/-/jobs/{self.job['id']}")["state"] != "running", 60)
        self._numbers, self._perishable = count(), {}

    def _fresh(self, name):
        if name == "session_id":
            return Person.signed_in(self.lab, TARGET).api("GET", "me")["session"]
        host = f"asked{next(self._numbers)}.unlisted.test"
        self.workspace.fetch(f"https://{host}/")
        return eventually(lambda: [each["id"] for each in self.org.json("approvals list") if each["subject"] == host])[
            0
        ]

    def filled(self, text, case):
        for name in ("session_id", "request_id"):
            if f"{{{name}}}" in text and name not in self._perishable:
                self._perishable[name] = self._fresh(name)
        own = {
            "org": self.org.name,
            "job_id": self.job["id"],
            "workspace_hex": self.workspace.id.removeprefix("ws_"),
        }
        return text.format(**IN_PATHS | own | self._perishable | case.paths)

    def prepare(self, route):
        case = CASES[route]
        if not route.startswith("GET") and "_id}" in route:
            self._perishable.clear()
        if case.before:
            method, path, body = case.before
            self.people["operator"].call(method, self.filled(path, case).removeprefix("/v1/"), body)

    def attempt(self, who, route, org=None):
        """The status, and the body."""
        (method, path), case, person = route.split(), CASES[route], self.people[who]
        url = CONSOLE + self.filled(path.replace("{org}", org or "{org}") + f"?{case.query}", case)
        if case.websocket:
            try:
                with person.websocket(url):
                    return 101, b""
            except InvalidStatus as refusal:
                return refusal.response.status_code, refusal.response.body
        body = None if case.body is None else json.dumps(case.body)
        answer = person.request(method, url, body, {"Content-Type": "application/json"})
        sent_to_sign_in = answer.headers.get("Location", "").startswith("/sign-in")
        return 401 if sent_to_sign_in else answer.status, answer.body


@pytest.fixture(scope="module")
def scene(lab):
    made = Scene(lab)
    yield made
    operator_call(lab, "PUT", "operators/operator@routes.test/rights/operator", {"held": False})
    made.org.remove()
    made.other.remove()


def test_every_route_has_its_case():
    assert set(ROUTES) ^ set(CASES) == set()


def test_everyone_else_is_refused_and_changes_nothing(scene):
    scene.filled("{session_id} {request_id}", CASES["GET /"])
    before, wrong = scene.lab.run("python3", stdin=STATE.encode()).stdout, []
    for route in ROUTES:
        for who in sorted(EVERYONE - CASES[route].allowed):
            status, body = scene.attempt(who, route)
            if status not in ([401] if who == "nobody" else [403, 404]):
                wrong.append((route, who, status, body[:200]))
    assert not wrong, "\n".join(map(str, wrong))
    assert scene.lab.run("python3", stdin=STATE.encode()).stdout == before


def test_whichever_organisation_fits_is_never_another(scene):
    marks = [scene.org.id, scene.workspace.id, f'"{scene.org.name}"', f"/{scene.org.name}/", "colleague@routes.test"]
    for route in (route for route in ROUTES if route.startswith("GET") and "install" not in route):
        for who in sorted(FOREIGNERS):
            body = scene.attempt(who, route, org="-")[1]
            assert not any(mark.encode() in body for mark in marks), (route, who, body)
    assert scene.workspace.id.encode() in scene.attempt("admin", "GET /v1/orgs/{org}/workspaces", org="-")[1]


def test_a_members_lists_hold_nothing_of_a_colleagues(scene):
    for route in (route for route, case in CASES.items() if route.startswith("GET") and "colleague" in case.allowed):
        body = scene.attempt("colleague", route)[1]
        assert not any(mark in body for mark in (b"owner@routes.test", b"asked0", scene.workspace.id.encode())), route


def test_those_who_may_can(scene):
    wrong = []
    for route, case in CASES.items():
        for who in sorted(case.allowed):
            scene.prepare(route)
            status, body = scene.attempt(who, route)
            if status != case.status if case.status else status >= 400:
                wrong.append((route, who, status, body[:200]))
    assert not wrong, "\n".join(map(str, wrong))
