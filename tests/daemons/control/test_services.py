"""Rules that the CLI cannot show yet, since only the operator can call it, and those that need a crash."""

import sqlite3

import pytest

from appliance.approvals import PENDING_SECONDS
from appliance.audit.events import type_of
from appliance.config import HostConfig, PinnedMember, PinnedOrganisation
from appliance.errors import Conflict, Forbidden, Unavailable
from appliance.policy.hosts import Pattern
from appliance.wire import hostd
from appliance.wire.policy import Refusal
from daemons.control.context import Context
from daemons.control.directory import Actor
from daemons.control.rules import Scope
from daemons.control.services import Services
from daemons.control.store import Store

OPERATOR = Actor()
MEMBERS = [PinnedMember("ann@a.test", "admin"), PinnedMember("bob@a.test", "admin"), PinnedMember("cy@a.test")]
ACME = PinnedOrganisation(
    name="acme", policy={"profile": "guarded"}, allow=["pinned.test"], deny=["never.test"], members=MEMBERS
)
GLOBEX = PinnedOrganisation(name="globex", members=[PinnedMember("di@g.test", "admin")])


class Host:
    """control, with peers that do as they are asked."""

    def __init__(self, folder):
        self.folder, self.recorded, self.audit_is_up = folder, [], True
        self.start(ACME, GLOBEX)

    def start(self, *organisations):
        self.context = Context(
            HostConfig(organisations=list(organisations)), Store(self.folder / "state.db"), self.hostd, self.audit
        )
        self.context.publisher.wait = lambda *_, **__: []
        self.context.journal.settle = lambda: None
        self.context.ask_chat = lambda _, expected, *__, **___: hostd.Done() if expected is hostd.Done else expected([])
        self.app = Services(self.context)
        self.app.people.apply_inventory()
        self.org = self.context.directory.org("acme")

    def hostd(self, verb, expected, **_):
        return hostd.Surveyed([], {}, [], "image", 0, 0, []) if expected is hostd.Surveyed else hostd.Done()

    def audit(self, append):
        if not self.audit_is_up:
            raise Unavailable("down")
        self.recorded += append.events
        return {}

    def actor(self, email):
        return Actor(email, self.context.directory.member("-", email).id)

    def request_by(self, email):
        workspace = self.app.workspaces.create(OPERATOR, self.org, "w", self.context.directory.member("acme", email))
        self.app.refusals.refused(workspace, Refusal(workspace.id, "x.test", None, "unlisted", True))
        return workspace, self.app.inbox.requests(self.org)[0]

    def change_rule(self, effect, host):
        self.app.rules.add(OPERATOR, self.org, Scope().rules(effect, [Pattern(host)], None), Scope())

    def rules(self):
        return {(rule.effect, rule.host) for rule in self.context.policies.compiled(self.org).rules}


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


@pytest.mark.parametrize(
    ("email", "why"), [("ann@a.test", "their own"), ("cy@a.test", "only an admin"), ("di@g.test", "only an admin")]
)
def test_only_another_admin_of_the_organisation_approves(host, email, why):
    workspace, request = host.request_by("ann@a.test")
    with pytest.raises(Forbidden, match=why):
        host.app.refusals.grant(host.actor(email), request, "workspace", None, None)
    assert host.context.policies.decide(workspace, "x.test", 443).outcome == "deny"
    host.app.refusals.grant(host.actor("bob@a.test"), request, "workspace", None, None)
    assert host.context.policies.decide(workspace, "x.test", 443).outcome == "allow"


def test_a_request_denied_meanwhile_grants_nothing(host):
    _, request = host.request_by("cy@a.test")
    host.app.inbox.close(OPERATOR, request, "denied")
    with pytest.raises(Conflict):
        host.app.refusals.grant(OPERATOR, request, "org", None, None)
    host.context.journal.flush()
    assert ("allow", "x.test") not in host.rules()
    assert [event.state for event in host.recorded if type_of(type(event)) == "approval.decide"] == ["denied"]


def test_what_the_inventory_states_cannot_be_loosened_or_removed(host):
    attempts = [
        lambda: host.app.settings.change(OPERATOR, host.org, None, "profile", "open"),
        lambda: host.change_rule("allow", "never.test"),
        lambda: host.app.rules.remove(OPERATOR, host.org, None, "deny", [Pattern("never.test")]),
        lambda: host.app.rules.remove(OPERATOR, host.org, None, "allow", [Pattern("pinned.test")]),
        lambda: host.app.people.add_member(OPERATOR, host.org, "cy@a.test", "admin"),
        lambda: host.app.people.remove_org(OPERATOR, host.org),
    ]
    for attempt in attempts:
        with pytest.raises(Forbidden, match="inventory"):
            attempt()
    host.app.settings.change(OPERATOR, host.org, None, "profile", "strict")
    assert host.context.policies.layers(host.org).effective("profile").value == "strict"


def test_a_new_inventory_undoes_no_other_change_and_is_recorded(host):
    host.change_rule("allow", "chosen.test")
    host.app.people.add_member(OPERATOR, host.org, "new@a.test", "auditor")
    host.start(PinnedOrganisation(name="acme", allow=["other.test"]))
    host.context.journal.flush()
    assert host.rules() == {("allow", "chosen.test"), ("allow", "other.test")}
    assert (len(host.context.directory.members(host.org)), len(host.context.directory.orgs())) == (4, 2)
    assert (host.recorded[-1].before, host.recorded[-1].after) == (
        ["allow pinned.test", "deny never.test", "profile guarded"],
        ["allow other.test"],
    )


def test_a_tightening_made_while_the_record_is_down_is_written_after_a_restart(host):
    host.audit_is_up = False
    with pytest.raises(Unavailable, match="cannot be recorded"):
        host.change_rule("allow", "x.test")
    host.change_rule("deny", "y.test")
    host.audit_is_up = True
    host.start(ACME, GLOBEX)
    host.context.journal.flush()
    assert host.recorded[-1].after == "deny y.test (the organisation)"
    assert host.rules() == {("allow", "pinned.test"), ("deny", "never.test"), ("deny", "y.test")}


def test_a_host_keeps_its_address_and_no_other_ever_gets_it(host):
    def addresses(*ports_of):
        host.app.rules.add(OPERATOR, host.org, Scope().rules("allow", list(ports_of), None), Scope())
        return host.context.policies.compiled(host.org).policy.service_hosts

    first = addresses(Pattern("db.test", 5432))
    host.app.rules.remove(OPERATOR, host.org, None, "allow", [Pattern("db.test")])
    second = addresses(Pattern("cache.test", 6379))
    assert first.keys().isdisjoint(second)
    assert addresses(Pattern("db.test", 22)) == first | second


def test_state_from_a_newer_release_is_not_opened(tmp_path):
    sqlite3.connect(tmp_path / "state.db").execute("PRAGMA user_version = 99")
    with pytest.raises(Unavailable, match="newer release"):
        Store(tmp_path / "state.db")


def test_a_rule_for_a_time_does_not_end_a_rule_for_good(host):
    host.change_rule("deny", "x.test")
    (standing,) = host.app.rules.add(OPERATOR, host.org, Scope().rules("deny", [Pattern("x.test")], 1), Scope())
    assert standing.expires is None


def test_a_request_that_nobody_decides_closes_after_a_week(host):
    _, request = host.request_by("cy@a.test")
    for age, pending in [(PENDING_SECONDS - 60, 1), (PENDING_SECONDS + 60, 0)]:
        host.context.store.execute("UPDATE requests SET created = ?", request.created - age)
        host.app.tidy()
        assert len(host.app.inbox.requests(host.org)) == pending
