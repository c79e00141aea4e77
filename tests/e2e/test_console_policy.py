"""Approvals, policy and the boundary map in a real browser, and what every page owes every role."""

import re
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.e2e.browsing import answer, press
from tests.e2e.driving import eventually, supervise
from tests.e2e.git_driving import DEV
from tests.e2e.web_driving import PASSWORD, Person, operator_call

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
ODD_ADDRESS = "o'{x}/../a&b#c?@console.test"
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
FAULTS = """() => [
    ...document.documentElement.scrollWidth > 360 ? ["it is wider than a phone"] : [],
    ...document.querySelectorAll("h1").length === 1 ? [] : ["it has no one heading"],
    ...[...document.querySelectorAll("input:not([type=hidden], [hidden]), select, textarea")]
        .filter((each) => !each.labels.length && !each.ariaLabel).map((each) => `${each.name} has no label`),
    ...[...document.forms].filter((form) => form.querySelector("[type=password]") && form.method !== "post")
        .map(() => "a password could go into an address"),
]"""


@pytest.fixture(scope="module")
def people(lab, team):
    link = operator_call(lab, "POST", f"orgs/{team.name}/members/{DEV}/link")["link"]
    member = Person(lab)
    member.api("POST", "links/use", {"secret": link.partition("#")[2], "password": PASSWORD, "kind": "browser"})
    admin, operator = (Person.invited(team, f"{name}@console.test", "admin") for name in ("admin", "operator"))
    right = f"orgs/{team.name}/members/operator@console.test/rights/operator"
    operator_call(lab, "PUT", right, {"held": True})
    yield SimpleNamespace(
        member=member, admin=admin, operator=operator, auditor=Person.invited(team, ODD_ADDRESS, "auditor")
    )
    operator_call(lab, "PUT", right, {"held": False})


def save(page, key, value):
    row = page.locator(f"[id='{key}']")
    row.get_by_role("combobox").select_option(value)
    press(row, "Save")
    return row


def test_a_blocked_fetch_shows_in_the_inbox_and_one_click_allows_it(browser, team, people):
    admin, member = browser.window(people.admin), browser.window(people.member)
    admin.goto(f"/orgs/{team.name}/approvals")
    member.goto(f"/orgs/{team.name}/workspaces/{team.home.name}")
    expect(admin.get_by_role("heading", name="Nothing is waiting")).to_be_visible()
    typing = member.get_by_label("File to download")
    typing.fill("half typ")

    for host in ("unlisted.test", "other.unlisted.test"):
        assert "hello" not in team.home.fetch(f"https://{host}/hello")
    expect(member.locator("#refusals")).to_contain_text("other.unlisted.test:443 is not on the allowlist")
    member.keyboard.type("ed")
    expect(typing).to_have_value("half typed")
    expect(admin.get_by_role("row")).to_have_count(3)
    press(admin.get_by_role("row", name=re.compile(r"^unlisted\.test")), "Allow")
    expect(admin.get_by_role("row")).to_have_count(2)
    assert team.home.fetch("https://unlisted.test/hello").strip() == "hello"
    # The second half of a double click, which now falls on the other host's button.
    admin.get_by_role("button", name="Allow", exact=True).dispatch_event("click", {"detail": 2})
    press(admin, "Deny")
    expect(admin.get_by_role("heading", name="Nothing is waiting")).to_be_visible()
    assert "hello" not in team.home.fetch("https://other.unlisted.test/hello")

    team.cli("egress allow unlisted.test --member admin@console.test")
    admin.goto(f"/orgs/{team.name}/policy/egress")
    press(admin.get_by_role("row", name=f"workspace {team.home.name}"), "Remove")
    answer(admin, "Remove")
    expect(admin.locator("#rules")).not_to_contain_text(team.home.name)
    expect(admin.locator("#rules")).to_contain_text("the policy of admin@console.test")
    admin.get_by_label("Host or address").fill("https://unlisted.test/hello")
    press(admin, "Explain")
    expect(admin.locator("main [role=status]")).to_contain_text("not on the allowlist")


def test_a_held_pushs_diff_stays_text_and_its_approval_lands_it(browser, team, people, request):
    repo = team.repo()
    team.cli("policy set profile strict")
    request.addfinalizer(lambda: team.cli("policy unset profile"))
    content = f"{MARKUP}\nif admin \u202e\u2066 then\x1b[2J\u2028-removed\n"
    repo.run(f"cat >'<b>.txt'; git add -A; git commit -qm '{MARKUP}'", stdin=content)
    pushing = repo.spawn("git push")
    page = browser.window(people.admin)
    page.goto(f"/orgs/{team.name}/approvals")
    page.get_by_role("link", name="Review").click()
    added = page.locator(".diff .added")
    expect(added).to_contain_text([f"+{MARKUP}", "+if admin \\u202e\\u2066 then\\x1b[2J\\u2028-removed"])
    expect(page.locator("main :is(img, script), .diff b")).to_have_count(0)
    assert "if admin" not in people.auditor.get(page.url).body.decode()
    press(page, "Allow this push")
    pushing.communicate(timeout=60)
    assert repo.refs()["refs/heads/main"] == repo.head()


def test_settings_say_who_set_them_and_a_risk_must_be_accepted(browser, team, people):
    page = browser.window(people.admin)
    page.goto(f"/orgs/{team.name}/policy")
    row = save(page, "attach.enabled", "true")
    expect(row).to_contain_text("past the file-transfer rule")
    press(row, "Save")
    expect(row.get_by_role("alert")).to_contain_text("must be accepted")
    row.get_by_label("I accept it").check()
    row.get_by_label("vscode").check()
    press(row, "Save")
    expect(row).to_contain_text("Set by the organisation")
    presets = team.json("policy show")["presets"]
    assert (presets["vscode"], presets["jetbrains"]) == (True, False)
    assert "ssh-config" in people.member.get(page.url.replace("policy", f"workspaces/{team.home.name}")).body.decode()
    press(row, "Reset")
    expect(row.get_by_role("combobox")).to_have_value("false")

    page.get_by_label("Whose policy").select_option(ODD_ADDRESS)
    press(page, "Show")
    expect(page.locator(".notice").first).to_contain_text(ODD_ADDRESS)
    expect(save(page, "egress.mode", "observe").get_by_role("alert")).to_contain_text("can only be stricter")
    expect(save(page, "file_transfer", "false")).to_contain_text("Set by the member's policy")
    assert team.json("policy show")["settings"]["file_transfer"]["value"] == "true"


def test_the_boundary_map_is_true_to_the_profile_and_the_daemons(lab, browser, team, people):
    def mounted():
        return bool(team.home.run("ls /run/appliance | grep github-token", check=False).stdout)

    team.repo(cloned=False)
    page = browser.window(people.member)
    page.goto(f"/orgs/{team.name}/boundary")
    expect(page.locator(".place .badge")).to_have_count(9)
    expect(page.locator(".badge.bad")).to_have_count(0)
    page.get_by_role("link", name="Model provider key").click()
    expect(page.locator(".lives .title")).to_have_text(["Brokers", "Root's store"])
    page.get_by_role("link", name="GitHub token").click()
    expect(page.locator(".lives .title")).to_have_text(["Brokers"])
    expect(page.locator("#workspace")).to_contain_text("Never here")
    assert not mounted()

    team.cli("policy set profile open")
    page.reload()
    expect(page.locator(".lives .title")).to_have_text(["Workspace", "Brokers"])
    eventually(mounted)
    supervise(lab, "stop", "dns")
    try:
        page.reload()
        expect(page.locator(".badge.bad")).to_have_text(["dns down: refusing"])
    finally:
        supervise(lab, "start", "dns")
        team.cli("policy unset profile")
        lab.wait_until_healthy()


@pytest.mark.parametrize("role", ["member", "auditor", "admin", "operator"])
def test_every_page_that_a_role_is_offered_opens_cleanly_on_a_phone(browser, team, people, role):
    page, loaded = browser.window(getattr(people, role), **PHONE), set()
    page.on("request", lambda request: loaded.add(urlsplit(request.url).hostname))
    waiting, seen, changes = ["/"], {"/"}, set()
    while waiting:
        reply = page.goto(waiting.pop())
        assert (reply.status, page.evaluate(FAULTS)) == (200, []), page.url
        assert ("unsafe" in reply.headers["content-security-policy"]) == page.url.endswith("/terminal")
        changes |= set(page.eval_on_selector_all("[data-api]", "all => all.map((each) => each.dataset.api)"))
        for link in page.eval_on_selector_all("a[href^='/']", "all => all.map((each) => each.getAttribute('href'))"):
            path = urlsplit(link).path
            if path not in seen and not re.match(rf"/v1/|/orgs/(?!{team.name}/)", path):
                seen.add(path)
                waiting.append(link)
    assert loaded == {"appliance.test"}
    assert ("/host" in seen, f"/orgs/{team.name}/members" in seen) == (role == "operator", role != "member")
    offered = {
        re.match(r"\w+ /v1/orgs/[^/]+/([\w-]+)", each)[1] for each in changes if "/v1/orgs/" + team.name + "/" in each
    }
    if role in ("member", "auditor"):
        assert offered == ({"workspaces", "images", "dotfiles"} if role == "member" else set())
    else:
        assert {"workspaces", "members", "policy", "egress", "gate", "credentials", "model"} <= offered


def test_the_record_is_searched_charted_and_exported_with_its_checkpoint(lab, browser, team, people):
    team.home.fetch("https://allowed.test/bytes/3000000")
    team.home.fetch("https://charted.unlisted.test/")
    team.home.run("ln -s /bin/true '/tmp/<i>\u202e'")
    lab.run(f"appliance ws exec {team.home.name} --org {team.name} -- '/tmp/<i>\u202e'")
    team.cli("credential set anthropic", stdin="sk-ant-LABSECRET-console")
    call = '{"model": "claude-sonnet-4-5", "max_tokens": 9, "messages": [{"role": "user", "content": "hi"}]}'
    team.home.run(f"curl -sf $ANTHROPIC_BASE_URL/v1/messages -H \"x-api-key: $ANTHROPIC_API_KEY\" --json '{call}'")
    team.event("model.close")
    page = browser.window(people.auditor)
    page.goto(f"/orgs/{team.name}/usage")
    expect(page.locator("#spend h2")).to_contain_text("$0.00045")
    expect(page.locator(".rank", has_text="allowed.test")).to_contain_text(re.compile(r"2\.8\d MB"))
    expect(page.locator(".rank", has_text="charted.unlisted.test")).to_be_visible()

    page.get_by_role("link", name="Audit", exact=True).click()
    page.get_by_label("Since").fill("last tuesday")
    press(page, "Search")
    expect(page.get_by_role("alert")).to_contain_text("is not a time")
    page.get_by_label("Since").fill("1h")
    page.get_by_label("Type").fill("workspace.exec")
    press(page, "Search")
    expect(page.locator(".event summary", has_text="<i>\\u202e")).to_be_visible()
    assert set(page.locator(".event summary b").all_inner_texts()) == {"workspace.exec"}
    press(page, "Export")
    with page.expect_download() as saved:
        page.get_by_role("link", name="signed checkpoint").click()
    lab.put("/tmp/console.zip", saved.value.path().read_bytes())
    lab.run(f"appliance audit verify /tmp/console.zip --key '{people.auditor.api('GET', 'audit/keys')[0]}'")
