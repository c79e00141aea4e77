"""Working in a workspace from a real browser: the terminal, files, VS Code and a preview."""

import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.e2e.browsing import answer, press, sign_in
from tests.e2e.driving import Org, Workspace, daemon_pid, eventually
from tests.e2e.web_driving import CONSOLE, Person
from tests.lab.vite import put_vite_app

DEV, COLLEAGUE = "dev@browser.test", "colleague@browser.test"


@pytest.fixture(scope="module")
def desk(lab):
    org = Org(lab)
    dev, colleague = Person.invited(org, DEV), Person.invited(org, COLLEAGUE)
    workspace = Workspace(org, dev.api("POST", "orgs/-/workspaces", {"name": "desk"}))
    page = f"/orgs/{org.name}/workspaces/desk"
    yield SimpleNamespace(org=org, dev=dev, colleague=colleague, workspace=workspace, page=page)
    org.remove()


def screen(page):
    return page.locator(".xterm-rows")


def type_line(page, line):
    expect(page.locator("#status")).to_have_text("Connected")
    page.keyboard.insert_text(line)
    page.keyboard.press("Enter")


def width(page, mark):
    type_line(page, f"echo {mark}=$(stty size | cut -d' ' -f2).")
    expect(screen(page)).to_contain_text(re.compile(rf"{mark}=\d+\."))
    return int(re.search(rf"{mark}=(\d+)\.", screen(page).inner_text())[1])


def test_from_signing_in_to_a_terminal_that_resizes_and_outlives_a_reload(browser, desk):
    page = browser.window()
    page.goto(f"/orgs/{desk.org.name}/workspaces")
    sign_in(page, DEV)
    press(page, "New workspace")
    answer(page, "Create", {"Name": "desk"})
    expect(page.get_by_role("alert")).to_contain_text("already has a workspace named desk")
    answer(page, "Create", {"Name": "Fresh"})
    expect(page.get_by_role("heading", level=1)).to_have_text("fresh running")
    expect(page.locator("#use")).to_contain_text(re.compile(r"\d+%"))
    page.get_by_role("link", name="Terminal").click()

    type_line(page, "kept=$((6 * 7)); echo żółw $kept")
    expect(screen(page)).to_contain_text("żółw 42")
    wide = width(page, "wide")
    page.set_viewport_size({"width": 640, "height": 500})
    page.wait_for_function("() => document.querySelector('.xterm-screen').clientWidth < 640")
    assert 40 < width(page, "narrow") < wide * 0.6

    page.reload()
    expect(screen(page)).to_contain_text("żółw 42")
    type_line(page, "echo still $((kept + 1))")
    expect(screen(page)).to_contain_text("still 43")
    page.get_by_role("link", name="Terminal 2").click()
    type_line(page, "echo other ${kept:-none}; exit 3")
    expect(screen(page)).to_contain_text("other none")
    expect(page.get_by_role("alert")).to_contain_text("status 3")

    page.get_by_role("link", name="fresh").click()
    desk.org.lab.run(f"appliance ws exec fresh --org {desk.org.name} -- sh -c 'git init -q app; touch app/new'")
    press(page, "Take a snapshot")
    answer(page, "Take it", {"Label": "mark"})
    press(page, "Roll back")
    answer(page, "Roll back")
    expect(page.locator("#snapshots")).to_contain_text("before-rollback-1")
    press(page, "Stop")
    expect(page.get_by_role("heading", level=1)).to_have_text("fresh stopped")
    press(page, "Remove")
    expect(page.locator("#confirm")).to_contain_text("unpushed work in /home/dev/app (1 uncommitted file)")
    answer(page, "Cancel")
    assert "fresh" in desk.org.cli("ws list").stdout
    press(page, "Remove")
    answer(page, "Remove")
    page.wait_for_url("**/workspaces")
    assert "fresh" not in desk.org.cli("ws list").stdout
    press(page, "Restore")
    page.get_by_role("row", name="fresh stopped").get_by_role("link", name="Terminal").click()
    type_line(page, "ls app/n*")
    expect(screen(page)).to_contain_text("app/new")


def test_a_terminal_reconnects_by_itself(lab, browser, desk):
    page = browser.window(desk.dev)
    page.goto(f"{desk.page}/terminal?n=2")
    expect(page.locator("#status")).to_have_text("Connected")
    with page.expect_websocket():
        lab.run(f"kill -KILL {daemon_pid(lab, 'frontdoor')}")
    type_line(page, "echo back $((1 + 1))")
    expect(screen(page)).to_contain_text("back 2")
    lab.wait_until_healthy()
    browser.errors = [error for error in browser.errors if not re.search("net::ERR_|WebSocket connection", error)]


def test_a_workspace_neither_writes_the_clipboard_nor_opens_a_link(browser, desk):
    page = browser.window(desk.dev, permissions=["clipboard-read", "clipboard-write"])
    page.goto(f"{desk.page}/terminal")
    page.evaluate("navigator.clipboard.writeText('mine')")
    type_line(page, r"clear; printf '\e]52;c;ZXZpbA==\a\e]8;;https://allowed.test/hello\aclick%s\e]8;;\a\n' me")
    link = screen(page).get_by_text("clickme")
    link.hover(force=True)
    expect(page.locator(".xterm-cursor-pointer")).to_be_attached()
    link.click(force=True)
    expect(page.get_by_role("dialog")).to_contain_text("https://allowed.test/hello")
    assert (page.evaluate("navigator.clipboard.readText()"), len(page.context.pages)) == ("mine", 1)
    with page.context.expect_page() as opened:
        answer(page, "Open it")
    expect(opened.value.locator("body")).to_have_text("hello")


def test_revoking_a_session_ends_its_open_terminal(lab, browser, desk):
    person = Person.signed_in(lab, DEV)
    session, doomed, other = person.api("GET", "me")["session"], browser.window(person), browser.window(desk.dev)
    doomed.goto(f"{desk.page}/terminal")
    type_line(doomed, "sleep 4242")
    eventually(lambda: desk.workspace.run("pgrep -xf 'sleep 4242'", check=False).stdout)
    other.goto("/account")
    press(other.locator(f"#{session}"), "Revoke")
    expect(doomed.get_by_role("alert")).to_contain_text("session has ended")
    eventually(lambda: not desk.workspace.run("pgrep -xf 'sleep 4242'", check=False).stdout)
    doomed.reload()
    expect(doomed.get_by_role("heading", name="Sign in")).to_be_visible()


def test_files_go_in_and_out_as_the_rule_allows(browser, desk):
    page, content = browser.window(desk.dev), bytes(range(256)) * 4000
    page.goto(desk.page)
    page.get_by_label("Files to upload").set_input_files({"name": "a #1 é.bin", "mimeType": "", "buffer": content})
    press(page, "Upload")
    expect(page.locator("#upload")).to_contain_text("Uploaded a #1 é.bin")
    page.get_by_label("File to download").fill("missing")
    press(page, "Download")
    expect(page.get_by_role("alert")).to_contain_text("missing")
    page.get_by_label("File to download").fill("a #1 é.bin")
    with page.expect_download() as saved:
        press(page, "Download")
    assert (saved.value.suggested_filename, saved.value.path().read_bytes()) == ("a #1 é.bin", content)
    desk.org.cli("policy set file_transfer false")
    expect(page.locator("#ways")).to_contain_text("file transfer is off")
    expect(page.locator("#upload")).to_have_count(0)
    desk.org.cli("policy unset file_transfer")


def test_vs_code_opens_edits_and_saves_a_file(browser, desk):
    desk.workspace.run("echo first >notes.txt; echo '# A heading' >read.md")
    page, violations = browser.window(desk.dev), []
    page.context.on("console", lambda said: "Content Security Policy" in said.text and violations.append(said.text))
    page.goto(desk.page)
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="VS Code").click()
    editor = opened.value
    editor.set_default_timeout(60_000)
    editor.get_by_role("treeitem", name="notes.txt").click()
    editor.locator(".view-line", has_text="first").click()
    editor.keyboard.press("End")
    editor.keyboard.type(" edited")
    editor.keyboard.press("Control+s")
    eventually(lambda: desk.workspace.run("cat notes.txt").stdout == "first edited\n", 30)

    # A webview needs a service worker, a frame and an extension.
    editor.get_by_role("treeitem", name="read.md").click()
    editor.get_by_role("button", name="Open Preview to the Side").click()
    rendered = editor.frame_locator("iframe.webview").frame_locator("#active-frame")
    rendered.get_by_role("heading", name="A heading").wait_for()
    assert not violations
    assert not desk.org.json("approvals list")


def test_an_unmodified_vite_app_hot_reloads_and_is_private_until_shared(browser, desk):
    put_vite_app(desk.workspace)
    desk.workspace.run("cd app; setsid ../node node_modules/.bin/vite >/tmp/vite.log 2>&1 </dev/null &")
    page = browser.window(desk.dev)
    page.goto(desk.page)
    with page.context.expect_page() as opened:
        page.locator("#port-5173").get_by_role("link", name="Open").click()
    preview = opened.value
    preview.locator("#counter").click()
    expect(preview.locator("#counter")).to_contain_text("1")
    desk.workspace.run("echo '#counter { color: rgb(1, 2, 3) !important }' >>app/src/style.css")
    expect(preview.locator("#counter")).to_have_css("color", "rgb(1, 2, 3)")
    expect(preview.locator("#counter")).to_contain_text("1")

    theirs, url = browser.window(), preview.url
    theirs.goto(url)
    assert theirs.url.startswith(f"{CONSOLE}/sign-in?next=")
    sign_in(theirs, COLLEAGUE)
    expect(theirs.locator("main")).to_contain_text("This preview is private to its workspace's owner")
    press(page, "Share")
    expect(page.locator("#port-5173")).to_contain_text("Everyone in")
    theirs.goto("/")
    expect(theirs.locator("#previews").get_by_role("link", name="Open")).to_have_attribute("href", url)
    theirs.goto(url)
    expect(theirs.locator("#counter")).to_be_visible()

    for each in (preview, theirs):
        each.close()
    desk.org.cli("ws stop desk")
    late = browser.window(desk.dev)
    late.goto(url)
    expect(late.get_by_role("heading")).to_have_text("desk is stopped")
    press(late, "Start it")
    expect(late.locator("body")).to_contain_text("Nothing is listening on port 5173")
