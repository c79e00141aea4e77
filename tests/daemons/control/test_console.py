"""How the console words things, and answers what is not a page."""

import re
from datetime import date
from html import unescape
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from appliance.policy.settings import SETTINGS
from daemons.control.console import charts, settings, wording
from daemons.control.console.pages import ROWS, templates
from daemons.control.identity.accounts import ROOT
from tests.daemons.control.test_identity import ANN, CY, ORIGIN, Door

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
    assert (re.findall(r'<span class="(\w+)">', html), html.count("\n")) == (["added"], len(lines))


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
