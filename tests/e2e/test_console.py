"""Getting in and running an organisation, from a real browser."""

import re
import time
from hashlib import sha256
from secrets import token_urlsafe
from ssl import PEM_cert_to_DER_cert

import pyotp
from playwright.sync_api import expect

from appliance.door.pairing import code_of
from tests.e2e.browsing import answer, press, sign_in
from tests.e2e.driving import fresh_name
from tests.e2e.web_driving import CONSOLE, PASSWORD, Person, operator_call
from tests.lab.github import GitHub

ENTERPRISE = "ghe.lab.test"


def join(page, link, **fields):
    page.goto(link)
    for name, value in {**fields, "password": PASSWORD}.items():
        page.locator(f"[name={name}]").fill(value)
    page.get_by_label("Password again").fill(PASSWORD)
    press(page, "Continue")


def shown_once(page):
    expect(page.locator("#secret")).to_be_visible()
    secret = page.locator("#secret code").inner_text()
    answer(page, "Done")
    expect(page.locator("#secret code")).to_be_empty()
    return secret


def test_from_the_first_link_through_the_checklist_to_a_colleague(lab, browser, request):
    def tidy():
        operator_call(lab, "PUT", "operators/first@first.test/rights/operator", {"held": False})
        lab.run("appliance ws rm first --org default --purge --yes; appliance org rm default")

    lab.run("appliance org create default")
    request.addfinalizer(tidy)
    hub, owner = GitHub(lab), fresh_name("first")
    hub.install(owner)
    repository = hub.create_repo(f"{owner}/app")
    page, link = browser.window(), operator_call(lab, "POST", "operators/links", {})["link"]
    join(page, link, email=" First@first.test", name="Ada First")
    expect(page.get_by_role("heading", name="0 of 4 done")).to_be_visible()

    press(page, "Bind an owner")
    answer(page, "Bind", {"Owner": owner})
    press(page, "Grant a repository")
    answer(page, "Grant", {"Repositories": repository})
    press(page, "Add a key")
    answer(page, "Store the key", {"API key": "sk-ant-LABSECRET-first"})
    expect(page.get_by_role("heading", name="2 of 4 done")).to_be_visible()
    assert "LABSECRET" not in page.evaluate("[...document.querySelectorAll('input')].map((each) => each.value).join()")
    press(page, "Invite")
    answer(page, "Make the link", {"Email address": "second@first.test"})
    invitation = shown_once(page)
    press(page, "New workspace")
    answer(page, "Create", {"Name": "first", "Repository": repository})
    expect(page.get_by_role("heading", level=1)).to_have_text("first running")
    lab.run("appliance ws exec first --org default -- test -d app/.git")
    page.get_by_role("link", name="Get started").click()
    expect(page.get_by_role("heading", name="All set")).to_be_visible()

    colleague = browser.window()
    colleague.goto(link)
    expect(colleague.locator("#problem")).to_contain_text("has been used")
    colleague.goto("/sign-in")
    join(colleague, invitation, name="Bo Second")
    expect(colleague.get_by_role("heading", name="No workspaces yet")).to_be_visible()
    page.get_by_role("link", name="Members").click()
    press(page, "Invite")
    answer(page, "Make the link", {"Email address": "first@first.test"})
    expect(page.locator("#toast")).to_contain_text("a member already")
    expect(page.get_by_role("row", name="first@first.test")).to_contain_text("admin")
    page.get_by_role("link", name="second@first.test").click()
    expect(page.locator("#sessions")).to_contain_text("Browser")
    press(page, "Suspend")
    answer(page, "Suspend")
    expect(colleague.get_by_role("heading", name="Sign in")).to_be_visible()


def test_a_github_app_is_connected_by_manifest_or_by_its_key(lab, browser, org, request):
    request.addfinalizer(lambda: lab.run(f"appliance github disconnect --host {ENTERPRISE}", check=False))
    person = Person.invited(org, "ops@apps.test", "admin")
    right = f"orgs/{org.name}/members/ops@apps.test/rights/operator"
    operator_call(lab, "PUT", right, {"held": True})
    page = browser.window(person)
    card = page.locator(f"[id='app-{ENTERPRISE}']")
    assert page.goto(f"/github/made?code=theirs&state={'0' * 64}.{ENTERPRISE}").status == 403
    page.goto("/github")
    page.get_by_label(re.compile("^Host")).fill(ENTERPRISE)
    press(page, "Continue")
    press(page, f"Create the App on {ENTERPRISE}")
    expect(card).to_contain_text(re.compile(r"appliance-[0-9a-f]{6}"))
    press(card, "Disconnect")
    answer(page, "Disconnect")
    expect(card).to_have_count(0)

    owner, key = fresh_name("enterprise"), lab.run("cat /root/github-app.pem").stdout.replace("\n", "\r\n")
    GitHub(lab).install(owner)
    page.get_by_label("App id").fill("4242")
    page.get_by_label("Private key").set_input_files({"name": "app.pem", "mimeType": "", "buffer": key.encode()})
    page.get_by_label("Its host").fill(ENTERPRISE)
    press(page, "Connect")
    press(card.get_by_role("row", name=owner), "Bind")
    card.get_by_role("link", name=f"{org.name}: grant repositories").click()
    expect(page.locator("#owners")).to_contain_text(f"{ENTERPRISE}/{owner}")
    press(page, "Unbind")
    answer(page, "Unbind")
    expect(page.locator("#owners")).to_contain_text("None yet")
    operator_call(lab, "PUT", right, {"held": False})


def test_signing_in_asks_for_the_organisation_and_the_code(lab, browser, org):
    email = "dev@globex.test"
    page = browser.window(Person.invited(org, email))
    page.goto("/account/second-factor")
    codes = pyotp.TOTP(page.locator("main code").inner_text())
    page.get_by_label("Code from the app").fill(codes.now())
    page.get_by_label("Your password").fill(PASSWORD)
    press(page, "Switch it on")
    expect(page.get_by_role("button", name="Switch off")).to_be_visible()
    press(page, "Sign out")
    page.wait_for_url("**/sign-in")

    page.goto("/sign-in?next=//unlisted.test/")
    sign_in(page, email, "not the password")
    expect(page.get_by_role("alert")).to_have_text("The email address or the password is wrong.")
    sign_in(page, email)
    page.get_by_label("Organisation").select_option(org.name)
    press(page, "Sign in")
    page.get_by_label("Code").fill(codes.at(time.time() + 30))
    page.keyboard.press("Enter")
    page.wait_for_url(f"{CONSOLE}/orgs/{org.name}/workspaces")


def test_without_scripts_a_password_goes_into_no_address(browser):
    page = browser.window(java_script_enabled=False)
    page.goto("/sign-in")
    sign_in(page, "dev@acme.test")
    expect(page.get_by_role("heading")).to_have_text("The console needs JavaScript")
    assert page.url == f"{CONSOLE}/sign-in"


def test_a_member_signs_in_a_command_line_and_keeps_their_account(lab, browser, org):
    page, secret = browser.window(Person.invited(org, "me@account.test")), token_urlsafe(32)
    page.goto("/cli")
    page.get_by_label("Code").fill(code_of(secret).lower())
    press(page, "Sign it in")
    expect(page.locator("main")).to_contain_text("Go back to your terminal")
    assert Person(lab).api("POST", "pairings/collect", {"secret": secret})["identity"]["email"] == "me@account.test"

    page.goto("/account")
    press(page, "New token")
    page.get_by_role("checkbox", name="workspaces:").check()
    answer(page, "Make it", {"Name": "ci"})
    program = Person(lab, shown_once(page))
    assert program.api("GET", "me")["scopes"] == ["read", "workspaces"]
    press(page.locator("#tokens"), "Revoke")
    answer(page, "Revoke")
    expect(page.locator("#tokens")).to_contain_text("A token lets a script")
    assert program.call("GET", "me").status == 401

    press(page, "Change password")
    new = {"Current password": PASSWORD, r"New password\s*At": "another long one"}
    answer(page, "Change it", new | {"New password again": "another long typo"})
    expect(page.locator("#password input:invalid")).to_have_count(1)
    answer(page, "Change it", {"New password again": "another long one"})
    expect(page.locator("#toast")).to_contain_text("changed")
    Person.signed_in(lab, "me@account.test", password="another long one")


def test_anyone_gets_the_authority_and_its_fingerprint(browser):
    page = browser.window()
    page.goto("/trust")
    with page.expect_download() as saved:
        page.get_by_role("link", name="appliance.test-ca.crt").click()
    digest = sha256(PEM_cert_to_DER_cert(saved.value.path().read_text())).hexdigest().upper()
    expect(page.locator("main")).to_contain_text(":".join(re.findall("..", digest)))
