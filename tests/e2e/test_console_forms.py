"""The console's remaining forms, each checked by what the command line then reports."""

import shlex

import pytest
from playwright.sync_api import expect

from tests.e2e.browsing import answer, press
from tests.e2e.driving import eventually, fresh_name
from tests.e2e.web_driving import Person, operator_call

BOSS, DEV = "boss@forms.test", "o'{x}/../a&b#c?@forms.test"


@pytest.fixture
def page(lab, browser, org):
    boss, right = Person.invited(org, BOSS, "admin"), f"orgs/{org.name}/members/{BOSS}/rights/operator"
    operator_call(lab, "PUT", right, {"held": True})
    yield browser.window(boss)
    operator_call(lab, "PUT", right, {"held": False})


def row(page, name):
    return page.get_by_role("row", name=name)


def test_the_gate_endpoints_presets_and_credentials(page, org):
    page.goto(f"/orgs/{org.name}/policy/gate")
    press(page, "Add a pattern")
    answer(page, "Add", {"Pattern": "release/\"<'*"})
    press(page, "Add a command")
    answer(page, "Add", {"Name": "lint", "Command": "make lint && true"})
    expect(row(page, "lint")).to_be_visible()
    assert org.json("gate show")["branches"] == ["release/\"<'*"]
    press(row(page, "release/"), "Remove")
    expect(row(page, "release/")).to_have_count(0)
    assert org.json("gate show")["commands"] == {"lint": {"command": "make lint && true", "seconds": 300}}

    page.get_by_role("link", name="Models").click()
    page.get_by_label("Budget").fill("25.50")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Budget")).to_have_value("25.5")
    expect(page.get_by_label("Budget")).to_be_focused()
    press(page, "Add an endpoint")
    answer(page, "Add", {"Name": "local", "Address": "https://models.lab.test/v1"})
    press(page, "Set its key")
    answer(page, "Store the key", {"API key": "sk-LABSECRET-local"})
    expect(page.locator("#provider-local")).to_contain_text("stored")

    page.get_by_role("link", name="Egress").click()
    press(page.locator("#preset-npm"), "Switch off")
    expect(page.locator("#preset-npm button")).to_have_text("Switch on")
    assert org.json("policy show")["presets"]["npm"] is False

    page.get_by_role("link", name="Credentials").click()
    press(page, "Add another kind")
    answer(page, "Store it", {"Name": "proxy", "Value": "LABSECRET"})
    expect(page.get_by_role("alert")).to_contain_text("user:password")
    answer(page, "Cancel")
    expect(page.locator("#other [type=password]")).to_have_value("")
    press(row(page, "model-local"), "Remove")
    answer(page, "Remove")
    expect(page.get_by_role("heading", name="No credentials yet")).to_be_visible()


def test_a_members_role_rights_and_requests(page, org):
    dev = Person.invited(org, DEV)
    theirs, own = org.workspace(owner=shlex.quote(DEV)), org.workspace(owner=BOSS)
    theirs.fetch("https://theirs.unlisted.test/")
    own.fetch("https://own.unlisted.test/")
    page.goto(f"/orgs/{org.name}/approvals")
    expect(row(page, "own.unlisted.test").get_by_role("button")).to_have_text("Withdraw")
    page.get_by_role("link", name="Add a rule").click()
    answer(page, "Add", {"How long": "1h"})
    expect(row(page, "own.unlisted.test")).to_contain_text("in 1 hour")
    page.get_by_role("link", name="Approvals").click()
    page.get_by_role("link", name="theirs.unlisted.test").click()
    page.locator("[name=scope]").select_option("org")
    press(page, "Allow on these terms")
    expect(page.get_by_role("heading", level=1)).to_contain_text("allowed")
    assert own.fetch("https://theirs.unlisted.test/hello").strip() == "hello"

    page.get_by_role("link", name="Members").click()
    page.get_by_role("link", name=DEV).click()
    page.get_by_label("Role").select_option("admin")
    press(page, "Change the role")
    press(page.locator("#right-enter"), "Give")
    answer(page, "Give")
    eventually(lambda: dev.api("GET", "me")["enters"])
    press(page, "Revoke all")
    answer(page, "Revoke all")
    expect(page.locator("#sessions")).to_contain_text("not signed in anywhere")
    assert dev.call("GET", "me").status == 401


def test_an_operator_makes_and_removes_an_organisation_from_a_phone(lab, page):
    name = fresh_name("phone")
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto("/account")
    press(page, "Change name")
    answer(page, "Save", {"Name": "Zoë O'Boss"})
    expect(row(page, "Zoë O'Boss")).to_be_visible()
    press(page, "Menu")
    page.get_by_role("link", name="Organisations").click()
    press(page, "New organisation")
    answer(page, "Create", {"Name": name})
    page.wait_for_url(f"**/orgs/{name}/start")
    page.goto("/organisations")
    press(row(page, name), "Remove")
    answer(page, "Remove")
    expect(row(page, name)).to_have_count(0)
    assert name not in lab.run("appliance org list").stdout
