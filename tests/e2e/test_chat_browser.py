"""The console's chat, in Chromium."""

import json

from playwright.sync_api import expect

from tests.e2e.browsing import answer, press
from tests.e2e.chat_driving import bash, calls, chat_in, write


def test_a_turn_goes_on_while_the_browser_is_closed_and_asks_in_the_inbox(browser, org):
    chat = chat_in(org)
    page = browser.window(chat.person)
    page.goto(f"/orgs/{org.name}/workspaces")
    page.get_by_role("link", name="Chat", exact=True).click()
    page.get_by_label("Message").fill(calls(bash("echo ran-$((6*7))"), write("note.txt", "<b>bold</b>\n")))
    press(page, "Send")
    press(page, "Allow once")
    expect(page.get_by_text("note.txt", exact=False).last).to_be_visible()
    page.close()

    page = browser.window(chat.person)
    page.goto(f"/orgs/{org.name}/approvals")
    expect(page.get_by_text("write: ")).to_be_visible()
    page.get_by_role("link", name="Review").click()
    expect(page.locator("pre.diff")).to_contain_text("+<b>bold</b>")
    back = page.get_by_role("link", name="Open the chat").get_attribute("href")
    press(page, "Allow this call")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    page.goto(back)
    expect(page.get_by_text("pong", exact=True)).to_be_visible()
    assert chat.workspace.run("cat note.txt").stdout == "<b>bold</b>\n"

    page.goto(f"/orgs/{org.name}/chats")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export").click()
    assert "ran-42" in [json.loads(line).get("detail") for line in download.value.path().read_text().splitlines()]
    press(page, "Delete")
    answer(page, "Delete")
    expect(page.get_by_text("No chats yet")).to_be_visible()
    assert chat.api("GET", "threads") == []
