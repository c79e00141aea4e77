import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.addresses import ANY_PORT_ADDRESS, GATEWAY
from appliance.policy.egress import EgressPolicy, Rule, RuleSet, Subject

ME = Subject(workspace_id="ws_1", member_id="mem_1")
OBSERVED = Subject(workspace_id="ws_1", member_id="mem_1", mode="observe")


def decide(rules, host, port=443, subject=ME, now=100):
    return EgressPolicy(RuleSet(rules)).decide(subject, host, port, now)


def allow(host, port=None, **more):
    return Rule(host, port, "allow", "the organisation", **more)


def deny(host, port=None, **more):
    return Rule(host, port, "deny", "the organisation", **more)


@pytest.mark.parametrize(
    ("host", "outcome"),
    [("a.example.com", "allow"), ("a.b.example.com", "allow"), ("example.com", "deny"), ("badexample.com", "deny"),
     ("a.example.com.evil.test", "deny")],
)  # fmt: skip
def test_a_wildcard_matches_whole_labels(host, outcome):
    assert decide([allow("*.example.com")], host).outcome == outcome


def test_a_rule_with_no_port_covers_only_the_web():
    rules = [allow("a.test"), allow("db.test", 5432)]
    assert [decide(rules, "a.test", port).outcome for port in (80, 443, 22)] == ["allow", "allow", "deny"]
    assert [decide(rules, "db.test", port).outcome for port in (5432, None, 443)] == ["allow", "allow", "deny"]
    assert "not on port 22" in decide(rules, "a.test", 22).reason


def test_a_deny_wins_over_a_narrower_allow_and_over_observe():
    rules = [allow("a.b.test", scope="ws_1"), deny("*.b.test")]
    refused = decide(rules, "a.b.test", subject=OBSERVED)
    assert (refused.outcome, refused.askable, refused.rule) == ("deny", False, "deny *.b.test (the organisation)")
    assert decide(rules[:1], "a.b.test").outcome == "allow"


@pytest.mark.parametrize("host", ["github.com", "api.github.com", "api.anthropic.com", "api.openai.com"])
@pytest.mark.parametrize("subject", [ME, OBSERVED])
def test_brokered_hosts_are_refused_whatever_allows_them(host, subject):
    refused = decide([allow(host)], host, subject=subject)
    assert (refused.outcome, refused.askable) == ("deny", False)
    assert "broker" in refused.reason


def test_a_guarded_address_is_the_operators_to_grant_and_not_an_admins():
    rules = [allow("10.0.0.5")]
    assert decide(rules, "10.0.0.5", subject=OBSERVED).rule == "network.private_destinations"
    assert not decide([], "10.0.0.5").askable
    assert EgressPolicy(RuleSet(rules, {}, ["10.0.0.0/8"])).decide(ME, "10.0.0.5", 443, 0).outcome == "allow"


def test_a_grant_reaches_only_its_own_workspace_or_member():
    rules = [allow("w.test", scope="ws_1"), allow("m.test", scope="mem_1")]
    sibling, stranger = Subject(workspace_id="ws_2", member_id="mem_1"), Subject(workspace_id="ws_3")
    outcomes = [
        [decide(rules, host, subject=who).outcome for host in ("w.test", "m.test")] for who in (ME, sibling, stranger)
    ]
    assert outcomes == [["allow", "allow"], ["deny", "allow"], ["deny", "deny"]]


def test_a_timed_rule_ends_by_itself_and_the_longest_lasting_one_decides():
    rules = [allow("a.b.test", expires=110), allow("*.b.test", expires=120)]
    assert decide(rules, "a.b.test", now=100).expires == 120
    assert decide(rules, "a.b.test", now=120).outcome == "deny"


def test_a_lookup_is_answered_with_the_address_that_can_serve_it():
    policy = EgressPolicy(RuleSet([allow("a.test"), allow("db.test", 5432)], {"db.test": "198.19.0.2"}))
    answers = [policy.address_for(who, host) for who, host in [(ME, "a.test"), (ME, "db.test"), (OBSERVED, "a.test")]]
    assert answers == [GATEWAY, "198.19.0.2", ANY_PORT_ADDRESS]
    assert policy.service_hosts == {"198.19.0.2": "db.test"}


hosts = st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map(".".join)
rules = st.builds(
    Rule,
    hosts | hosts.map("*.".__add__),
    st.sampled_from([None, 22, 443]),
    st.sampled_from(["allow", "deny"]),
    st.just("a layer"),
    st.sampled_from(["", "ws_1", "mem_1", "ws_2"]),
    st.sampled_from([None, 50, 150]),
)


@given(st.lists(rules, max_size=12), hosts, st.sampled_from([22, 80, 443]))
def test_the_index_agrees_with_reading_every_rule(rules, host, port):
    live = [
        rule
        for rule in rules
        if (rule.host == host or (rule.host[0] == "*" and host.endswith(rule.host[1:])))
        and rule.scope != "ws_2"
        and rule.expires != 50
    ]
    blocked = any(rule.effect == "deny" and rule.port in (None, port) for rule in live)
    listed = any(rule.effect == "allow" and (rule.port == port or (not rule.port and port != 22)) for rule in live)
    assert decide(rules, host, port).outcome == ("allow" if listed and not blocked else "deny")
    assert decide(rules, host, port, OBSERVED).outcome == ("deny" if blocked else "allow" if listed else "observe")
