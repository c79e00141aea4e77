from urllib.parse import urljoin, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.door import heads
from appliance.door.cookies import only_cookie
from appliance.door.forwarded import FrontEnd
from appliance.door.origins import Site, local_path, parse_label
from appliance.door.sso import Settings, read_claims
from appliance.door.throttle import Limit, Throttle
from appliance.errors import Forbidden
from appliance.policy.csp import MOST_SOURCE_BYTES, content_security_policy
from appliance.policy.egress import EgressPolicy, Rule, RuleSet, Subject

PLACE = heads.Place(b"3000-abc.example.com", 3000)
names = st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map(lambda labels: ".".join([*labels, "test"]))
rules = st.builds(
    Rule,
    host=names | names.map("*.".__add__),
    port=st.sampled_from([None, 80, 443, 8443]),
    effect=st.sampled_from(["allow", "allow", "deny"]),
    origin=st.just("the organisation"),
    scope=st.sampled_from(["", "ws", "another"]),
    expires=st.sampled_from([None, 5, 20]),
)


def csp(stated, mode="deny"):
    return content_security_policy(stated, EgressPolicy(RuleSet(stated)), Subject(workspace_id="ws", mode=mode), [], 10)


@given(st.lists(rules, max_size=12), st.lists(names, min_size=10, max_size=10))
def test_a_csp_admits_nothing_that_egress_refuses(stated, hosts):
    policy = EgressPolicy(RuleSet(stated))
    for source in (urlsplit(word.rstrip(";")) for word in csp(stated).split() if "://" in word):
        wild = source.hostname.startswith("*")
        for host in [each for each in hosts if each.endswith(source.hostname[1:])] if wild else [source.hostname]:
            assert policy.decide(Subject(workspace_id="ws"), host, source.port or 443, 10).outcome == "allow"


def test_a_csp_lists_what_is_allowed_within_its_size():
    many = [Rule(f"host{number}.test", None, "allow", "the organisation") for number in range(10_000)]
    written = csp([*many, Rule("mine.test", 8443, "allow", "", "ws"), Rule("*.openai.com", None, "allow", "", "ws")])
    assert " https://mine.test:8443 " in written and " wss://host1.test " in written and "openai" not in written
    assert len(written) < 2 * MOST_SOURCE_BYTES and "src" not in csp(many, "observe")


@given(st.text() | st.text("/\\\t\n.@:ex"))
def test_a_path_to_return_to_stays_on_its_origin(path):
    as_a_browser_reads = local_path(path).replace("\\", "/").replace("\t", "").replace("\n", "")
    assert urlsplit(urljoin("https://own.test/", as_a_browser_reads)).netloc == "own.test"
    assert local_path("/a/b?c=//d") == "/a/b?c=//d"


@given(st.integers(0, 65535), st.binary(min_size=10, max_size=10))
def test_each_site_has_exactly_one_label(port, number):
    site = Site(f"ws_{number.hex()}", port)
    assert parse_label(site.label) == site
    assert parse_label(f"0{site.label}") is parse_label(f"65536-{number.hex()}") is None


@given(
    st.lists(st.sampled_from([b"a=1", b"__Host-appliance-pass=SECRET", b"\t__host-APPLIANCE-x=SECRET", b""])),
    st.booleans(),
)
def test_our_cookies_and_tokens_never_reach_a_workspace(cookies, twice):
    headers = [(b"cookie", b"; ".join(cookies)), (b"authorization", b"bearer  apl_SECRET")]
    headers += [(b"authorization", b"Basic x")] * twice
    sent = heads.to_workspace(headers, dict(headers), PLACE, False)
    assert b"SECRET" not in sent and sent.count(b"a=1") == cookies.count(b"a=1")


@pytest.mark.parametrize("lookalike", ["\u2000own=x", "\town=x", "=own=x", "Own=x", "a=own=x"])
def test_no_lookalike_stands_in_for_a_cookie(lookalike):
    assert (only_cookie(f"{lookalike}; own=1", "own"), only_cookie(lookalike, "own")) == ("1", "")


@pytest.mark.parametrize(
    ("peer", "said", "client"),
    [
        ("203.0.113.5", "1.1.1.1", "203.0.113.5"),
        ("10.0.0.2", "1.1.1.1, 203.0.113.5", "203.0.113.5"),
        ("10.0.0.2", "1.1.1.1, 203.0.113.5,10.0.0.3", "203.0.113.5"),
        ("10.0.0.2", "1.1.1.1, nonsense", "10.0.0.2"),
        ("10.0.0.2", "", "10.0.0.2"),
        ("10.0.0.2", "203.0.113.5:50123, 10.0.0.3:80", "203.0.113.5"),
        ("10.0.0.2", "[2001:db8::5]:50123", "2001:db8::5"),
        ("10.0.0.2", "2001:db8::5", "2001:db8::5"),
    ],
)
def test_only_the_front_end_is_believed_about_the_client(peer, said, client):
    assert FrontEnd(["10.0.0.0/24"]).client(peer, said) == client


@given(st.lists(st.floats(0, 20), max_size=60))
def test_a_throttle_allows_its_burst_and_rate_and_no_more(pauses):
    now, allowed = 0.0, 0
    throttle = Throttle(lambda: now)
    for pause in pauses:
        now += pause
        allowed += not throttle.charge([(Limit(3, 30), "key")])
    assert min(len(pauses), 3) <= allowed <= 3 + now / 30 + 1e-3


def test_claims_give_the_highest_role_and_need_a_verified_address():
    groups = {"admin": ["ops", "@admins.test"], "member": ["dev", "@a.test"]}
    settings = Settings(
        issuer="i", client_id="c", name="", scopes=[], groups_claim="g", groups=groups, trust_email=True
    )

    def role(email="x@b.test", **claims):
        return read_claims(settings, {"sub": "1", "email": email, **claims}).role

    assert [role(g=["dev", "ops"]), role(g="dev"), role("X@A.test"), role(g=["@admins.test", {}])] == [
        "admin",
        "member",
        "member",
        None,
    ]
    for claims in (
        {"email_verified": False},
        {"email_verified": "false"},
        {"email": None},
        {"email": "\u212aim@a.test"},
    ):
        with pytest.raises(Forbidden):
            role(**claims)
