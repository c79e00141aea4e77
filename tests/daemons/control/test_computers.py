"""Codes, proofs and reports, none of which can be taken on trust."""

import sqlite3
import time
from importlib.resources import files

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.audit.events.computer import ComputerRemoved, EgressReported, ReportsMissing
from appliance.door.sso import Claimed, Settings
from appliance.enrol.code import parse_code
from appliance.enrol.spool import Spool
from appliance.errors import Forbidden, Invalid, NotFound, Unauthenticated, Unavailable
from appliance.policy.git import GitPolicy, Rights
from appliance.wire import hostd
from appliance.wire.computer import Passage, Reports, to_be_signed
from appliance.wire.door import Ticket
from daemons.control.computers import reports
from daemons.control.identity.accounts import ROOT
from daemons.control.store import Store
from tests.daemons.control import test_services

SPOOL = "0" * 16


class Host(test_services.Host):
    def __init__(self, folder):
        super().__init__(folder)
        self.set("computers.granted", "true")
        self.set("computers.enabled", "true")
        self.member, self.key = self.context.directory.member("acme", "cy@a.test"), Ed25519PrivateKey.generate()
        self.desk = reports.ReportDesk(self.context, self.app.admitting)

    def hostd(self, verb, expected, **_):
        return hostd.LocalAuthority(None) if expected is hostd.LocalAuthority else super().hostd(verb, expected)

    def set(self, key, value, actor=ROOT):
        self.app.settings.change(actor, self.org, None, key, value, accept_risk=True)

    def caller(self, email):
        return self.context.accounts.of(self.context.directory.member("-", email))

    def code(self, caller=ROOT):
        return parse_code(self.app.computers.make_code(caller, self.member)[0]).secret

    def enrol(self, secret=None):
        key = self.key.public_key().public_bytes_raw()
        self.computer = self.app.computers.enrol(secret or self.code(), "laptop", key, "Linux", "1", "192.0.2.1")
        return self.computer

    def send(self, batch):
        encoded = batch if isinstance(batch, bytes) else msgspec.json.encode(batch)
        return self.desk.take(Ticket(self.computer.id, self.computer.id, "computer"), encoded)

    def events(self, kind):
        self.context.journal.flush()
        return [each for each in self.recorded if isinstance(each, kind) and each.workspace_id == self.computer.id]


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def batch(first, *hosts):
    return Reports(SPOOL, first, [Passage(each, 443, 0) for each in hosts], "Linux", "1")


def test_only_the_operator_grants_and_the_strict_profile_has_no_computers(host):
    admin, computer = host.caller("ann@a.test"), host.enrol()
    for value in ("true", "false", None):
        with pytest.raises(Forbidden, match="only the operator"):
            host.set("computers.granted", value, admin)
    host.set("computers.enabled", "true", admin)
    assert list(host.context.policies.for_daemons(host.org).computers) == [computer.id]
    host.set("profile", "strict", admin)
    assert host.context.policies.for_daemons(host.org).computers == {}


def test_a_computer_has_no_token_where_a_workspace_would(host):
    host.start(msgspec.structs.replace(test_services.ACME, policy={"profile": "open"}))
    host.enrol()
    host.app.workspaces.create(ROOT, host.org, "w", host.member)
    published = host.context.policies.for_daemons(host.org)
    policy = msgspec.msgpack.decode(published.brokers["git"], type=GitPolicy)
    subjects = [*published.workspaces.values(), *published.computers.values()]
    assert [Rights.of(policy, each).mounted_token for each in subjects] == [True, False]


def test_a_code_lasts_ten_minutes_and_is_not_spent_by_a_refusal(host, monkeypatch):
    early, late, now = host.code(), host.code(), time.time()
    host.audit_is_up = False
    with pytest.raises(Unavailable):
        host.enrol(early)
    host.audit_is_up = True
    monkeypatch.setattr(time, "time", lambda: now + 595)
    assert (host.enrol(early).short_name, host.enrol().short_name) == ("laptop", "laptop-2")
    monkeypatch.setattr(time, "time", lambda: now + 601)
    with pytest.raises(NotFound, match="ten minutes"):
        host.enrol(late)


def test_a_code_takes_the_right_to_the_members_account_and_ends_with_its_makers_session(host):
    with pytest.raises(Forbidden):
        host.code(host.caller("di@g.test"))
    admin = host.app.sessions.begin(host.caller("ann@a.test"), "cli", "password", "", "").caller
    host.enrol(host.code(admin))
    secret = host.code(admin)
    host.app.sessions.sign_out(admin)
    with pytest.raises(NotFound):
        host.enrol(secret)


@pytest.mark.parametrize("how", ["reset", "left the provider's groups"])
def test_what_ends_all_of_a_members_access_revokes_their_computers_and_no_others(host, how):
    def sign_in(role):
        groups = {"member": ["dev"]}
        provider = Settings(
            issuer="https://i.test",
            client_id="c",
            name="I",
            scopes=[],
            groups_claim="g",
            groups=groups,
            trust_email=True,
        )
        host.app.sso.account_for(host.org, provider, Claimed("https://i.test cy", "cy@a.test", "", role), None, "")

    theirs, host.member = host.member, host.caller("ann@a.test").member
    others, host.member = host.enrol(), theirs
    computer = host.enrol()
    sign_in("member")
    link = host.app.links.make(ROOT, host.caller("cy@a.test"))[0]
    assert set(host.context.policies.for_daemons(host.org).computers) == {others.id, computer.id}
    if how == "reset":
        host.app.links.use(link, "correct-horse-lab", None, None)
    else:
        with pytest.raises(Forbidden, match="none of the groups"):
            sign_in(None)
    assert set(host.context.policies.for_daemons(host.org).computers) == {others.id}
    assert [each.member for each in host.events(ComputerRemoved)] == ["cy@a.test"]


def test_a_member_revokes_only_their_own(host):
    computer = host.enrol()
    host.app.people.add_member(ROOT, host.org, "eve@a.test", "member")
    with pytest.raises(NotFound):
        host.app.computers.find(host.caller("eve@a.test"), "acme", computer.id)
    assert host.app.computers.find(host.caller("cy@a.test"), "acme", " Laptop") == computer


def test_a_proof_needs_the_key_and_works_once_and_for_a_minute(host, monkeypatch):
    other, computer, admitting = host.enrol(), host.enrol(), host.app.admitting

    def proof(key=host.key, of=computer):
        challenge = admitting.challenge(of.id)
        return f"{challenge}.{key.sign(to_be_signed(of.id, challenge)).hex()}"

    spent = proof()
    assert admitting.proven(computer.id, spent)[1] == host.member
    old, later = proof(), time.monotonic() + 61
    monkeypatch.setattr(time, "monotonic", lambda: later)
    for wrong in (old, proof(Ed25519PrivateKey.generate()), proof(of=other), "", "9" * 300 + "-é.00"):
        with pytest.raises(Unauthenticated):
            admitting.proven(computer.id, wrong)
    monkeypatch.undo()
    with pytest.raises(Unauthenticated):
        admitting.proven(computer.id, spent)
    assert admitting.proven(computer.id, old)


@pytest.mark.parametrize(
    "spoil",
    [
        (b"443", b"70000"),
        (b"a.test", b"a" * 300),
        (b'"closed"', b'"/path"'),
        (b"Linux", b"\\u001b"),
        (b"443,0", b"1,1e30"),
        (b'"first":1', b'"first":-1'),
        (b"{", b'{"actor":"ann@a.test",'),
        (b"a.test", b"\xff"),
        (b"[[", b"[" * 999),
    ],
)
def test_a_malformed_report_is_refused_whole(host, spoil):
    host.enrol()
    whole = msgspec.json.encode(batch(1, "a.test"))
    with pytest.raises(Invalid):
        host.send(whole.replace(*spoil))
    assert (host.events(EgressReported), host.send(whole).last) == ([], 1)


def test_the_host_judges_each_report_itself(host):
    host.enrol()
    host.send(batch(1, "PINNED.test.", "never.test", "github.com", "a.test/private?\x1b"))
    assert [(each.host, each.would, each.outcome) for each in host.events(EgressReported)] == [
        ("pinned.test", "allow", "allow"),
        ("never.test", "deny", "observe"),
        ("github.com", "deny", "observe"),
        ("(invalid)", "deny", "observe"),
    ]


@pytest.mark.parametrize("limit", ["BURST_REPORTS", "MOST_HELD_EVENTS"])
def test_a_flood_waits_on_the_computer(host, monkeypatch, limit):
    host.enrol()
    monkeypatch.setattr(reports, limit, 150)
    monkeypatch.setattr(reports, "REPORTS_PER_SECOND", 0)
    assert host.send(batch(1, *["a.test"] * 140)).last == 140
    host.send(batch(141, *["a.test"] * 20 * (limit == "MOST_HELD_EVENTS")))
    assert host.send(batch(141, *["a.test"] * 500)).last <= 160


def test_each_report_comes_once_or_is_counted_as_missing(host, tmp_path_factory):
    @given(st.lists(st.sampled_from(["add", "add", "burst", "send", "lose receipt", "lose batch", "restart"])))
    @settings(deadline=None, max_examples=15)
    def check(steps):
        path, added = tmp_path_factory.mktemp("spool") / "spool.db", 0
        host.enrol()
        spool = Spool(path, most=5)
        for step in [*steps, "send", "send"]:
            for _ in range({"add": 1, "burst": 7}.get(step, 0)):
                spool.add(Passage("a.test", added := added + 1, 0))
            spool.write(busy=False)
            if step == "restart":
                spool.close()
                spool = Spool(path, most=5)
            elif step not in ("add", "burst"):
                sent = Reports(spool.id, *spool.batch(3), "Linux", "1")
                if (receipt := step != "lose batch" and host.send(sent)) and step == "send":
                    spool.settle(receipt.spool, receipt.last)
            assert spool.waiting() <= 5
        ports = [each.port for each in host.events(EgressReported)]
        assert ports == sorted(set(ports)) and spool.waiting() == 0
        assert len(ports) + sum(each.missing for each in host.events(ReportsMissing)) == added
        host.app.computers.remove(None, host.computer, [])

    check()


@pytest.mark.parametrize("mishap", ["put back", "damaged", "emptied"])
def test_a_spool_that_is_not_the_last_one_is_a_gap_and_swallows_nothing(host, tmp_path, mishap):
    def report(name):
        spool = Spool(path)
        spool.add(Passage(name, 443, 0))
        spool.write(busy=False)
        for size in (0, 9):
            receipt = host.send(Reports(spool.id, *spool.batch(size), "Linux", "1"))
            spool.settle(receipt.spool, receipt.last)
        spool.close()

    host.enrol()
    path = tmp_path / "spool.db"
    report("one.test")
    copy = path.read_bytes()
    report("two.test")
    path.write_bytes({"put back": copy, "damaged": b"x" * 5000, "emptied": b""}[mishap])
    report("three.test")
    assert [each.host for each in host.events(EgressReported)] == ["one.test", "two.test", "three.test"]
    assert [each.missing for each in host.events(ReportsMissing)] == [None]


def test_held_pushes_outlast_the_migration_and_go_with_their_workspace(tmp_path):
    scripts = sorted((files("daemons.control") / "migrations").iterdir(), key=lambda script: script.name)[:5]
    with sqlite3.connect(tmp_path / "state.db") as old:
        old.executescript(
            "".join(script.read_text() for script in scripts)
            + """PRAGMA user_version = 5; INSERT INTO orgs VALUES ('o', 'acme', 0, '[]');
            INSERT INTO workspaces VALUES ('w', 'o', 'w', NULL, 'i', 0, 0, 'running', 0);
            INSERT INTO requests VALUES ('r', 'o', 'push', 'w', NULL, 's', 's', 'pending', 0, NULL, NULL, 0);
            INSERT INTO held_pushes VALUES ('r', 'diff')"""
        )
    store = Store(tmp_path / "state.db")
    assert store.value("SELECT detail FROM held_pushes JOIN requests ON id = request_id") == "diff"
    store.execute("DELETE FROM workspaces")
    assert store.execute("SELECT id FROM requests UNION SELECT request_id FROM held_pushes") == []
