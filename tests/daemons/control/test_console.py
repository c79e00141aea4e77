"""How the console words things, and answers what is not a page."""

import re
from datetime import date
from html import unescape
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from appliance.approvals import CUT_SHORT, NAMES_ONLY
from appliance.errors import Unavailable
from appliance.policy.hosts import Pattern
from appliance.policy.settings import SETTINGS
from appliance.wire.git import AskApproval
from daemons.control.api import models, record
from daemons.control.api.record_views import EgressTotals
from daemons.control.console import charts, settings, wording
from daemons.control.console.pages import ROWS, templates
from daemons.control.identity.accounts import ROOT
from daemons.control.rules import Scope
from tests.daemons.control.test_identity import ANN, CY, DI, ORIGIN, Door

HOSTILE = st.text(st.sampled_from("<>&\"'`+-@= \n\r\t\x1b\x85\u2028\u202e\u2066aא") | st.characters())


@pytest.fixture
def door(tmp_path):
    return Door(tmp_path)


def get(door, path, email=None, accept="text/html"):
    headers = {"appliance-client": "192.0.2.1", "appliance-origin": ORIGIN, "accept": accept}
    if email:
        secret = door.app.sessions.begin(door.account(email), "browser", "link", "", "192.0.2.1").secret
        headers["cookie"] = f"__Host-appliance-session={secret}"
    return door.client.get(path, headers=headers, follow_redirects=False)


@given(HOSTILE)
def test_whatever_a_page_prints_is_text_with_no_control_character(text):
    source = '{% import "parts.html" as ui %}{{ t }}{{ t | prose }}{{ ui.badge(t) }}{{ t | diff }}'
    html = re.sub(r'</?code>|<span class="[a-z ]+">|</span>', "", templates().from_string(source).render(t=text))
    assert not set(html) & set("<>\"'")
    assert unescape(html).replace("\n", "").isprintable()


@given(st.lists(HOSTILE.map(lambda text: text.replace("\n", "")), min_size=1))
@example(["a\u2028-b", "c\x0b-d", "e\r-f"])
def test_an_added_line_is_shown_as_one_added_line(lines):
    html = wording.diff("".join(f"+{line}\n" for line in lines))
    assert (re.findall(r'<span class="(\w+)">', html), html.count("\n")) == (["added"] * len(lines), len(lines))


@given(st.floats(1e-9, 1e15), st.sampled_from([1000, 1024]))
def test_a_chart_holds_its_highest_day_and_fills_the_gaps(value, base):
    chart = charts.daily({"2027-02-28": value, "2026-01-01": 1e30}, date(2027, 2, 27), date(2027, 3, 1), base)
    assert [figure for _, figure in chart.days] == [0, value, 0]
    assert value <= chart.top <= 2.01 * value


def test_every_setting_is_explained():
    assert settings._WORDS.keys() == SETTINGS.keys()


def test_a_browser_with_no_session_signs_in_and_comes_back(door):
    wanted = "/orgs/acme/members/a%3Fb%40a.test?q=a%26b"
    location = urlsplit(get(door, wanted).headers["location"])
    assert (location.path, parse_qs(location.query)) == ("/sign-in", {"next": [wanted]})
    assert get(door, wanted, accept="*/*").status_code == 401
    assert get(door, "/v1/me").json()["error"].startswith("you are not signed in")
    for elsewhere in ("//a.test", "/\\a.test", "https://a.test", "javascript:alert(1)", "/\t/a.test"):
        page = door.client.get("/sign-in", params={"next": elsewhere}, headers=get(door, "/").request.headers)
        assert 'data-next="/"' in page.text


def test_a_long_list_is_paged_and_a_member_sees_only_their_own(door):
    for number in range(ROWS + 2):
        door.app.workspaces.create(ROOT, door.org, f"w{number:03}", door.account(CY if number else ANN).member)

    def listed(query, email):
        return re.findall(r'class="name"[^>]*>(\w+)<', get(door, f"/orgs/acme/workspaces?{query}", email).text)

    assert len(listed("", ANN)) == ROWS
    assert listed("page=2", ANN) == listed("page=99", ANN) == ["w050", "w051"]
    assert listed("page=-1", ANN) == listed("page=" + "9" * 5000, ANN) == listed("", ANN)
    assert (listed("q=W000", ANN), listed("q=w000", CY)) == (["w000"], [])
    refused = get(door, "/orgs/acme/workspaces/w000", CY)
    assert (refused.status_code, refused.headers["content-type"]) == (403, "text/html; charset=utf-8")


def down(*_, **__):
    raise Unavailable("it is not running")


def held(door, detail):
    """The page of a push that waits, as an admin sees it."""
    workspace = door.app.workspaces.create(ROOT, door.org, "w", door.account(CY).member)
    standing = door.app.push_checks.standing(workspace, AskApproval(workspace.id, "subject", "a push", detail))
    return get(door, f"/orgs/acme/approvals/{standing.request}", ANN).text


@pytest.mark.parametrize(
    ("mark", "said"),
    [
        (CUT_SHORT, "cut short"),
        (NAMES_ONLY, "only names"),
        ("== and 1,200 more refs", "more refs"),
        ("Binary files a/run.sh and b/run.sh differ", "binary"),
        ("+oid sha256:4d7a", "LFS"),
    ],
)
def test_what_a_diff_leaves_out_is_said_above_it(door, mark, said):
    above = held(door, f"+one\n{mark}\n+two\n").partition('class="diff"')[0]
    assert said in above.partition("not the whole change")[2]


def test_a_whole_diff_has_no_warning_and_spells_out_what_draws_nothing(door):
    page = held(door, f"+{CUT_SHORT}\n+const {{ port,\u3164 }} = run('\ufe01\U000e0155', 'é한')\n")
    assert "not the whole change" not in page
    assert r"+const { port,\u3164 } = run('\ufe01\U000e0155', 'é한')" in unescape(page)


def test_a_file_for_lfs_that_waits_is_not_said_to_have_landed(door):
    page = held(door, "")
    assert "content is not shown" in page and "has landed" not in page


def test_without_hostd_the_console_still_leads_to_what_is_wrong(door, monkeypatch):
    monkeypatch.setattr("appliance.wire.calls.Daemon.connect", down)
    monkeypatch.setattr("appliance.wire.audit.ask", down)
    door.app.workspaces.create(ROOT, door.org, "w", door.account(ANN).member)
    door.app.rights.set(ROOT, door.account(ANN), "operator", True)
    assert "Storage pool" in get(door, "/host", ANN).text
    door.context.ask_hostd = down
    first = get(door, "/orgs/acme/start", ANN)
    ways = re.findall(r'class="button[^"]*" href="([^"]+)"', first.text)
    assert (first.status_code, ways) == (503, ["/host", "/orgs/acme/workspaces"])
    assert [get(door, way, ANN).status_code for way in ways] == [200, 200]
    assert "Storage pool" not in get(door, "/host", ANN).text
    assert "ports are unknown" in get(door, "/orgs/acme/workspaces/w", ANN).text


def test_usage_shows_either_half_alone_and_owns_up_to_calls_with_no_price(door, monkeypatch):
    def usage(spend, egress):
        monkeypatch.setattr(models, "report_usage", spend)
        monkeypatch.setattr(record, "egress_totals", egress)
        return get(door, "/orgs/acme/usage", ANN).text

    row = {"day": "2027-01-01", "model": "local/llama", "member": CY, "cost_usd": 0.0, "unpriced_calls": 7}
    page = usage(lambda *_: [row], down)
    assert "local/llama" in page and "leaves out 7 calls" in page and "egress cannot be shown" in page
    page = usage(down, lambda *_: EgressTotals(days=[], hosts=[], refused_hosts=[]))
    assert "No egress" in page and "spend cannot be shown" in page and "No model calls" not in page


def test_the_egress_page_is_true_to_the_mode_and_to_what_a_removal_takes(door):
    def page():
        return get(door, "/orgs/globex/policy/egress", DI).text

    globex = door.context.directory.org("globex")
    assert "Only the presets" in page() and "let through" not in page()
    door.app.settings.change(ROOT, globex, None, "egress.mode", "observe", None, True)
    assert "Only the presets" not in page() and "let through" in page()
    door.app.rules.add(ROOT, globex, Scope().rules("deny", [Pattern("a.test"), Pattern("b.test", 22)], None), Scope())
    assert "blocks a.test on any port," in page() and "blocks b.test:22," in page()


def test_an_operator_in_no_organisation_opens_every_page_that_is_theirs(door):
    door.use(door.app.links.make(ROOT, None)[0], email="op@example.com")
    headers = get(door, "/").request.headers.copy()
    headers["authorization"] = f"Bearer {door.sign_in('op@example.com').json()['token']}"
    pages = ["workspaces", "approvals", "policy", "policy/egress", "policy/gate", "members", "repositories"]
    for path in ("/account", "/account/second-factor", "/organisations", *(f"/orgs/globex/{each}" for each in pages)):
        page = door.client.get(path, headers=headers)
        assert (page.status_code, re.search(r"\bNone\b(?! yet)", page.text)) == (200, None), path
