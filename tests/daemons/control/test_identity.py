"""Passwords, links, second factors and tokens, through the API as the front door forwards to it."""

import sqlite3
import time
from importlib.resources import files

import pyotp
import pytest
from argon2 import PasswordHasher
from starlette.testclient import TestClient

from appliance.audit.events import type_of
from appliance.config import PinnedOrganisation
from appliance.door.pairing import code_of
from appliance.door.throttle import Throttle
from daemons.control.api import app as application
from daemons.control.identity.accounts import ROOT
from daemons.control.store import Store
from tests.daemons.control.test_services import ACME, GLOBEX, Host

ORIGIN = "https://appliance.test"
PASSWORD = "correct horse lab"
ANN, BOB, CY, DI = "ann@a.test", "bob@a.test", "cy@a.test", "di@g.test"


class Door(Host):
    def start(self, *organisations):
        super().start(*organisations)
        self.now = 0.0
        self.app.passwords._hasher = PasswordHasher(time_cost=1, memory_cost=8, parallelism=1)
        self.app.passwords.throttle = Throttle(lambda: self.now)
        self.client = TestClient(application.create(self.app), base_url=ORIGIN)

    def call(self, token, method, path, body=None, address="192.0.2.1", **headers):
        headers |= {"appliance-client": address, "appliance-origin": ORIGIN}
        self.client.cookies.clear()
        return self.client.request(
            method, f"/v1/{path}", json=body, headers=headers | ({"authorization": f"Bearer {token}"} if token else {})
        )

    def account(self, email, org="-"):
        return self.context.accounts.of(self.context.directory.member(org, email))

    def use(self, link, password=PASSWORD, **more):
        return self.call(None, "POST", "links/use", {"secret": link.rpartition("#")[2], "password": password, **more})

    def join(self, email, org="-", password=PASSWORD):
        return self.use(self.app.links.make(ROOT, self.account(email, org))[0], password).json()["token"]

    def sign_in(self, email, password=PASSWORD, address="192.0.2.1", **more):
        return self.call(None, "POST", "sign-in", {"email": email, "password": password, **more}, address)

    def alive(self, token):
        return self.call(token, "GET", "me").status_code == 200

    def events(self, kind):
        self.context.journal.flush()
        return [event for event in self.recorded if type_of(type(event)) == kind]


@pytest.fixture
def door(tmp_path):
    return Door(tmp_path)


def test_an_invitation_works_once_and_nothing_secret_is_stored(door):
    added = door.call(door.join(ANN), "POST", "orgs/-/members", {"email": "New@a.test"}).json()
    assert added["link"].startswith(f"{ORIGIN}/join#") and door.sign_in("new@a.test").status_code == 401
    assert "from 10 to" in door.use(added["link"], "short").json()["error"]
    begun = door.use(added["link"], "pässword in one form").json()
    assert door.use(added["link"]).status_code == 404
    assert door.sign_in(" NEW@a.test", "pa\u0308ssword in one form").json()["identity"]["role"] == "member"
    stored = "\n".join(sqlite3.connect(door.folder / "state.db").iterdump()) + repr(door.recorded)
    assert "$argon2id$" in stored
    for secret in (begun["token"], begun["device"], added["link"].partition("#")[2], "in one form"):
        assert secret not in stored and secret.encode().hex().upper() not in stored


def test_a_reset_ends_every_session_token_and_second_factor(door):
    session = door.join(CY)
    token = door.call(session, "POST", "tokens", {"name": "ci", "scopes": ["read"]}).json()["token"]
    replaced, link = (door.call(door.join(ANN), "POST", f"orgs/-/members/{CY}/link").json()["link"] for _ in range(2))
    assert door.alive(session) and door.use(replaced).status_code == 404
    assert door.use(link, "another password").status_code == 200
    assert not door.alive(session) and not door.alive(token) and door.sign_in(CY).status_code == 401


def test_an_admin_cannot_reach_past_their_own_rights_through_a_link(door):
    ann = door.join(ANN)
    assert door.call(ann, "POST", f"orgs/-/members/{ANN}/link").status_code == 403
    early = door.call(ann, "POST", f"orgs/-/members/{BOB}/link").json()["link"]
    for right in ("operator", "enter"):
        door.app.rights.set(ROOT, door.account(BOB), right, True)
        assert door.use(early).status_code == 404
        for action in ("link", "suspend"):
            assert door.call(ann, "POST", f"orgs/-/members/{BOB}/{action}").status_code == 403
        door.app.rights.set(ROOT, door.account(BOB), right, False)
    door.app.people.set_suspended(ROOT, door.account(ANN).member, True)
    assert door.use(early).status_code == 404
    door.app.people.set_suspended(ROOT, door.account(ANN).member, False)
    assert door.use(early).status_code == 200


def test_one_address_in_two_organisations_is_two_accounts(door):
    door.join(CY)
    link = door.call(door.join(DI), "POST", "orgs/-/members", {"email": CY, "role": "admin"}).json()["link"]
    taken = door.use(link, "the other admin's").json()["token"]
    assert door.call(taken, "GET", "orgs/acme/workspaces").status_code == 404
    assert door.sign_in(CY).json()["identity"]["org"] == "acme"
    door.join(CY, "globex")
    assert door.sign_in(CY).json()["choices"] == ["acme", "globex"]
    assert door.sign_in(CY, org="globex").json()["identity"]["org"] == "globex"


@pytest.mark.parametrize(
    ("orgs", "place"), [([PinnedOrganisation(name="default")], ["default", "admin"]), ([], [None, None])]
)
def test_the_first_link_makes_an_operator(door, orgs, place):
    door.start(ACME, GLOBEX, *orgs)
    link = door.app.links.make(ROOT, None)[0]
    assert "email" in door.use(link).json()["error"]
    begun = door.use(link, email="op@example.com").json()
    assert [begun["identity"][key] for key in ("org", "role", "operator")] == [*place, True]
    assert door.call(begun["token"], "GET", "orgs/globex/members").json()[0]["email"] == DI
    assert door.use(link, email="late@example.com").status_code == 404


def test_strangers_guesses_are_slowed_and_lock_nobody_out(door):
    door.join(CY)
    device = door.sign_in(CY).json()["device"]
    assert [door.sign_in(CY, "wrong", "198.51.100.1").status_code for _ in range(11)] == [401] * 10 + [429]
    assert door.sign_in(CY, address="198.51.100.1").status_code == 429
    assert door.sign_in(CY, address="203.0.113.9").status_code == 200
    # Through one ssh tunnel or office router, a stranger shares the member's address.
    assert door.sign_in(CY, address="198.51.100.1", device=device).status_code == 200

    spread = [door.sign_in(CY, "wrong", f"2001:db8:{number}::1").status_code for number in range(100)]
    assert spread.count(401) == 90 and spread[-1] == 429
    assert (
        door.sign_in(CY, address="203.0.113.9").status_code
        == door.sign_in(CY, address="::5", device=device).status_code
        == 200
    )
    door.now += 60
    assert door.sign_in(CY, address="203.0.113.77").status_code == 200


def test_an_unknown_address_is_answered_like_a_known_one(door):
    door.join(CY)
    known, unknown = (
        [door.sign_in(email, "wrong", "198.51.100.1").json() for _ in range(11)] for email in (CY, "x@a.test")
    )
    assert known == unknown and "x@a.test" not in repr(door.events("identity.signin"))


def test_naming_a_wrong_organisation_tells_nothing_either(door):
    door.join(CY)
    for email in (CY, "x@a.test"):
        tries = [door.sign_in(email, "wrong", "198.51.100.1", org=org).status_code for org in ["none"] * 10 + [None]]
        assert tries == [401] * 10 + [429]


def test_a_second_factor_is_needed_and_each_code_works_once(door):
    session, other = door.join(CY), door.sign_in(CY).json()["token"]
    secret = door.call(session, "GET", "me/second-factor/offer").json()["secret"]
    codes, now = pyotp.TOTP(secret), time.time()

    def enrol(password, code):
        return door.call(session, "PUT", "me/second-factor", {"password": password, "secret": secret, "code": code})

    assert [enrol("wrong", codes.now()).status_code, enrol(PASSWORD, "12345é").status_code] == [403, 422]
    assert enrol(PASSWORD, codes.at(now)).status_code == 204
    assert door.alive(session) and not door.alive(other)
    assert door.sign_in(CY).json()["needs"] == "code" and "needs" not in door.sign_in(CY, "wrong").json()
    typed = f"{codes.at(now + 30)[:3]} {codes.at(now + 30)[3:]}"
    assert [door.sign_in(CY, code=code).status_code for code in (codes.at(now), typed, typed)] == [401, 200, 401]
    assert [door.sign_in(CY, code="x", address=f"198.51.100.{n}").status_code for n in range(9)][-1] == 429


def test_a_browser_signs_in_a_command_line_once(door):
    session, secret = door.join(CY), "s" * 40
    cookie = door.sign_in(CY, kind="browser").headers.get_list("set-cookie")[0]
    assert "Secure; HttpOnly; SameSite=Lax" in cookie and "domain" not in cookie.lower() and "Max-Age=86400" in cookie
    browser, code = (
        {"cookie": cookie.partition(";")[0], "origin": ORIGIN},
        {"code": code_of(secret).lower().replace("-", " ")},
    )

    def collect(secret=secret):
        return door.call(None, "POST", "pairings/collect", {"secret": secret}).json()

    assert door.call(session, "POST", "pairings", code).status_code == 403 and collect() is None
    assert door.call(None, "POST", "pairings", code, **browser).status_code == 204
    assert collect("t" * 40) is None and door.alive(collect()["token"]) and collect() is None
    assert door.call(None, "GET", "me", cookie=f"{browser['cookie']}; {browser['cookie']}").status_code == 401


def test_a_token_holds_only_its_scopes_and_its_makers_present_role(door):
    session = door.join(DI)
    added = door.call(session, "POST", "orgs/-/members", {"email": "ed@g.test", "role": "admin"}).json()
    session = door.use(added["link"]).json()["token"]
    read, admin = (
        door.call(session, "POST", "tokens", {"name": s, "scopes": [s]}).json()["token"] for s in ("read", "admin")
    )

    def add(token):
        return door.call(token, "POST", "orgs/-/members", {"email": "new@g.test"})

    assert door.call(read, "GET", "orgs/-/members").status_code == 200 and add(read).status_code == 403
    assert add(admin).json()["link"] is None
    for path, body in (("tokens", {"name": "more", "scopes": ["audit"]}), ("orgs/-/members/new@g.test/link", None)):
        assert door.call(admin, "POST", path, body).status_code == 403
    door.call(session, "POST", "sign-out")
    assert door.alive(admin) and not door.alive(session)
    door.app.people.add_member(ROOT, door.account(DI).org, "ed@g.test", "member")
    assert add(admin).status_code == 403


def test_a_session_ends_after_a_day(door, monkeypatch):
    session, now = door.join(CY), time.time()
    monkeypatch.setattr(time, "time", lambda: now + 24 * 3600 - 5)
    assert door.alive(session)
    monkeypatch.setattr(time, "time", lambda: now + 24 * 3600 + 1)
    assert not door.alive(session)


def test_signing_in_waits_for_the_record_and_signing_out_does_not(door):
    session = door.join(CY)
    door.audit_is_up = False
    assert door.sign_in(CY).status_code == 503
    assert door.call(session, "POST", "sign-out").status_code == 204 and not door.alive(session)
    door.audit_is_up = True
    assert door.events("identity.signout")[-1].reason == "signed out"


def test_members_of_an_earlier_format_get_accounts(tmp_path):
    database = sqlite3.connect(tmp_path / "old.db")
    for script in sorted((files("daemons.control") / "migrations").iterdir())[:3]:
        database.executescript(script.read_text())
    database.executescript(
        "INSERT INTO orgs VALUES ('o', 'acme', 0, '[]'); PRAGMA user_version = 3;"
        "INSERT INTO members VALUES ('m', 'o', 'a@a.test', 'admin', 0, 0, ''), "
        "('n', 'o', 'b@a.test', 'admin', 0, 0, '')"
    )
    assert Store(tmp_path / "old.db").execute("SELECT email, member_id FROM accounts") == [
        ("a@a.test", "m"),
        ("b@a.test", "n"),
    ]
