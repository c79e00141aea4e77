"""A preview's page is same-site with the console, the editor and every other preview. A real browser shows what holds.

The organisation only observes egress, so that no CSP stops a page before the front door has had to.
"""

from types import SimpleNamespace
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.e2e.driving import Org, Workspace
from tests.e2e.test_front_door import serve
from tests.e2e.web_driving import CONSOLE, Person

OWNER = "owner@origins.test"
SESSION = "__Host-appliance-session"

OPENS = """url => new Promise((resolve) => {
    const socket = new WebSocket(url.replace("https", "wss"));
    Object.assign(socket, {onopen: () => resolve(true), onerror: () => resolve(false)});
})"""
READS = "url => fetch(url, {credentials: 'include'}).then((reply) => reply.ok, () => false)"
POSTS = "url => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include'}).then(() => {}, () => {})"
SUBMITS = """url => {
    const form = Object.assign(document.createElement("form"), {method: "post", action: url, target: "_blank"});
    document.body.appendChild(form).submit();
}"""
FRAMES = """url => new Promise((onload) => {
    document.body.append(Object.assign(document.createElement("iframe"), {src: url, onload}));
}).then(() => {})"""


@pytest.fixture(scope="module")
def origins(lab):
    org = Org(lab)
    org.cli("policy set egress.mode observe")
    owner = Person.invited(org, OWNER)
    workspace = Workspace(org, owner.api("POST", "orgs/-/workspaces", {"name": "site"}))
    api = f"{CONSOLE}/v1/orgs/{org.name}/workspaces/site"
    hostile, other, editor = serve(workspace), serve(workspace, port=3001), owner.get(f"{api}/ports").json["editor"]
    assert owner.get(editor).status == 200
    yield SimpleNamespace(owner=owner, workspace=workspace, api=api, hostile=hostile, other=other, editor=editor)
    org.remove()


@pytest.fixture
def tabs(browser, origins):
    """One browser, signed in at every origin."""
    console = browser.window(origins.owner)
    console.goto("/account")
    opened = SimpleNamespace(console=console)
    for name, url in (("editor", f"{origins.editor}healthz"), ("other", origins.other), ("hostile", origins.hostile)):
        setattr(opened, name, console.context.new_page())
        assert getattr(opened, name).goto(url).ok
    return opened


def signed_in_as(page):
    return page.evaluate("fetch('/v1/me').then((reply) => reply.json()).then((me) => me.email)")


def test_a_preview_never_sees_a_cookie_of_the_appliances(tabs):
    tabs.hostile.evaluate("document.cookie = 'own=1'")
    assert tabs.hostile.evaluate("document.cookie") == "own=1"
    received = tabs.hostile.evaluate("fetch('/').then((reply) => reply.json())")["headers"]
    assert [value for name, value in received if name.lower() == "cookie"] == ["own=1"]
    assert tabs.console.evaluate("document.cookie") == ""


def test_a_preview_can_neither_set_nor_shadow_the_session(lab, tabs, origins):
    theirs = Person.signed_in(lab, "dev@globex.test").cookies["appliance.test"][SESSION]
    names = [
        SESSION,
        f"={SESSION}",
        f" {SESSION}",
        f"\u2000{SESSION}",
        f"\xa0{SESSION}",
        f"a,{SESSION}",
        SESSION.lower(),
    ]
    places = ["Domain=appliance.test; Path=/", "Domain=appliance.test; Path=/v1", "Path=/"]
    lines = [f"{name}={theirs}; Secure; {place}" for name in [*names, "tossed"] for place in places]
    tabs.hostile.evaluate("lines => lines.forEach((line) => { document.cookie = line; })", lines)
    reply = "HTTP/1.1 200 OK\r\n" + "".join(f"Set-Cookie: {line}\r\n" for line in lines) + "Content-Length: 0\r\n\r\n"
    assert tabs.hostile.evaluate(READS, f"/raw?{quote(reply)}")
    assert "tossed=" in tabs.console.evaluate("document.cookie")
    assert signed_in_as(tabs.console) == OWNER
    tabs.console.context.clear_cookies(name=SESSION, domain="appliance.test")
    assert signed_in_as(tabs.console) is None


def test_a_preview_cannot_lock_a_browser_out_with_cookies(tabs):
    tabs.hostile.evaluate(
        "for (let n = 0; n < 100; n++) document.cookie = `c${n}=${'x'.repeat(4000)}; Domain=appliance.test; Path=/`"
    )
    tabs.console.goto("/sign-in")
    expect(tabs.console.get_by_role("heading", name="Sign in")).to_be_visible()


def test_a_preview_cannot_read_or_post_to_another_origin(tabs, origins):
    hostile = tabs.hostile
    for tab, url in (
        (tabs.console, origins.api),
        (tabs.editor, f"{origins.editor}healthz"),
        (tabs.other, origins.other),
    ):
        assert (tab.evaluate(READS, url), hostile.evaluate(READS, url)) == (True, False)
    for url in (f"{origins.api}/stop", f"{CONSOLE}/v1/sign-out", f"{origins.editor}logout", f"{origins.other}forged"):
        hostile.evaluate(POSTS, url)
        with hostile.context.expect_page() as opened:
            hostile.evaluate(SUBMITS, url)
        expect(opened.value.locator("body")).to_contain_text("did not come from a page of")
        opened.value.close()
    tabs.other.evaluate(POSTS, f"{origins.other}genuine")
    received = origins.workspace.run("cat /tmp/requests").stdout
    assert "POST /genuine" in received
    assert "forged" not in received
    assert signed_in_as(tabs.console) == OWNER


def test_a_preview_cannot_frame_another_origin(tabs, origins):
    for url in (origins.hostile, f"{CONSOLE}/account", f"{origins.editor}healthz", origins.other):
        tabs.hostile.evaluate(FRAMES, url)
    own, *others = (frame.evaluate("location.href") for frame in tabs.hostile.main_frame.child_frames)
    assert (own, others) == (origins.hostile, ["chrome-error://chromewebdata/"] * 3)


def test_a_preview_keeps_no_hold_on_a_window_that_it_opens(tabs, origins):
    with tabs.hostile.context.expect_page() as opened:
        tabs.hostile.evaluate("url => { window.held = open(url); }", f"{CONSOLE}/account")
    expect(opened.value.get_by_role("heading", name="Your account")).to_be_visible()
    assert opened.value.evaluate("window.opener") is None
    tabs.hostile.wait_for_function("() => window.held.closed")


def test_a_websocket_opens_from_its_own_origin_alone(tabs, origins):
    for tab, url in (
        (tabs.console, f"{origins.api}/stream"),
        (tabs.editor, f"{origins.editor}?reconnectionToken=a"),
        (tabs.other, f"{origins.other}socket"),
    ):
        assert (tab.evaluate(OPENS, url), tabs.hostile.evaluate(OPENS, url)) == (True, False), url
