import html
import json
import queue
import re
import threading

from playwright.sync_api import expect

from tests.agent.scripted import Provider, Step, call
from tests.agent.web.browsing import button, ended, pieces, say, window


def test_a_plan_is_carried_out_under_approvals(page, person):
    (person.workspace / "a.py").write_text("x = 1\n")
    count = call("bash", command="echo ran | tee -a count # \u202e\u200b")
    person.provider.says(Step(pieces("1. Set **x** to `2`\n2. Count\n\n| a |\n|---|\n| b |")))
    person.provider.says(call("edit", path="a.py", old_string="1", new_string="2"), count, count)
    person.provider.says(call("bash", command="touch unwanted"))
    button(page, "Plan").click()
    page.get_by_title("Choose the model").click()
    page.get_by_role("combobox", name="Model").fill("other-model")
    button(page, "Choose").click()
    say(page, "Plan it")
    ended(page)
    expect(page.locator(".reply :is(ol strong, ol code, td)")).to_have_text(["x", "2", "b"])
    assert person.provider.requests[-1]["model"] == "other-model"
    assert "edit" not in [tool["name"] for tool in person.provider.requests[-1]["tools"]]

    button(page, "Carry out this plan").click()
    card = page.get_by_role("region", name="Approval")
    expect(card.locator(".removed, .added")).to_have_text(["-x = 1", "+x = 2"])
    page.keyboard.type("y \n")  # Typing goes to the message, never to the question.
    page.reload()
    expect(card).to_contain_text("write (baseline)")
    assert (person.workspace / "a.py").read_text() == "x = 1\n"
    expect(button(card, "Allow once")).to_be_enabled()
    for key in ["Shift+Tab"] * 3 + ["Enter"]:
        page.keyboard.press(key)
    expect(card.locator("mark")).to_have_text(["U+202E", "U+200B"])
    expect(card).to_contain_text("Allows this exact command, in this thread")
    button(card, "Allow and remember").click()
    expect(card).to_contain_text("touch unwanted")
    button(card, "Deny").click()
    ended(page, 2)
    files = {name: (person.workspace / name).read_text() for name in ("a.py", "count")}
    assert files == {"a.py": "x = 2\n", "count": "ran\nran\n"} and not (person.workspace / "unwanted").exists()
    expect(page.get_by_text("Declined", exact=True)).to_be_visible()
    expect(page.get_by_title("Usage")).to_have_text("600 in (40% cached), 60 out")
    page.get_by_title("Usage").click()
    expect(page.get_by_role("row", name="This thread").locator("td")).to_contain_text(["600", "240", "0", "60"])


def test_a_turn_shows_live_output_and_can_be_steered_and_stopped(page, person):
    hold = threading.Event()
    person.provider.says(
        Step("One moment", hold=hold, thinking="Tabs or spaces?"), call("bash", command="echo started; sleep 60")
    )
    page.get_by_label("Posture").select_option("Full Access")
    say(page, "Go")
    expect(page.locator(".reply")).to_have_text("One moment")
    page.get_by_text("Reasoning").click()
    expect(page.get_by_text("Tabs or spaces?")).to_be_visible()
    say(page, "Use tabs")
    expect(page.get_by_text("before its next step")).to_be_visible()
    hold.set()
    expect(page.locator(".output")).to_have_text("started")
    assert "Use tabs" in json.dumps(person.provider.requests[-1]["messages"][-1])
    page.keyboard.press("Escape")
    expect(page.locator(".ending")).to_contain_text("Interrupted")


def test_a_reload_or_a_lost_connection_misses_and_repeats_nothing(page, person):
    # The page's own streams are cut, as a network would cut them.
    page.add_init_script("""const real = fetch; window.fetch = (url, options) => {
        if (!url.endsWith("/view")) return real(url, options);
        if (window.down) return Promise.reject(new TypeError());
        window.line = new AbortController();
        return real(url, { signal: AbortSignal.any([options.signal, line.signal]) });
    }""")
    page.reload()
    words = queue.Queue()
    person.provider.says(Step(iter(words.get, None)))
    say(page, "Count")

    def stream(text):
        for piece in pieces(text):
            words.put(piece)

    stream("One **two**\n\nthree and so on ")
    expect(page.locator(".markdown p")).to_have_text(["One two", "three and so on"])
    page.get_by_label("Message").fill("A draft")
    page.reload()
    expect(page.locator(".markdown p")).to_have_count(2)
    stream("four")
    expect(page.locator(".markdown p")).to_have_text(["One two", "three and so on four"])
    page.evaluate("window.down = true; line.abort()")
    expect(page.get_by_role("alert")).to_contain_text("connection was lost")
    stream(" five\n\nsix")
    page.evaluate("window.down = false")
    expect(page.locator(".markdown p")).to_have_text(["One two", "three and so on four five", "six"])
    words.put(None)
    ended(page)
    expect(page.locator(".said, .markdown p")).to_have_text(["Count", "One two", "three and so on four five", "six"])
    expect(page.get_by_role("alert")).to_be_empty()
    expect(page.get_by_label("Message")).to_have_value("A draft")


def test_what_a_model_or_a_tool_says_stays_inert(page, person):
    with Provider() as elsewhere:
        markup = f'<img src="{elsewhere.url}/a" onerror="alert(1)"><script>alert(1)</script>'
        links = "[a](javascript:alert(1)) [b](data:text/html,x) [c](//example.com) [d](vscode://x) <file:///etc/passwd>"
        (person.workspace / "markup").write_text(markup)
        reply = f"{markup}\n\n{links} ![cat]({elsewhere.url}/b) [good](https://example.com/)"
        person.provider.says(Step(pieces(reply), [("read", {"path": "markup"}), (markup, {})]))
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        say(page, markup)
        ended(page)
        page.get_by_text("Read markup").click()
        for selector in (".said", ".reply", ".output", "h1", ".threads ul"):
            expect(page.locator(selector).first).to_contain_text("<img src=")
        assert page.locator("body :is(img, script, iframe)").count() == 0
        addresses = page.locator(".transcript a").evaluate_all("links => links.map(link => link.href)")
        assert addresses == [f"{elsewhere.url}/b", "https://example.com/"]
        assert not [url for url in requested if url.startswith(elsewhere.url)]


def test_threads_are_renamed_exported_archived_and_deleted_on_a_phone(browser, signed_in, person):
    def act(name):
        button(page, "Thread actions").click()
        button(page, name).click()

    person.provider.says("x" * 300 + "\n\n```\n" + "y" * 300)
    with window(browser, storage_state=signed_in[2], viewport={"width": 360, "height": 700}) as page:
        page.goto(signed_in[1])
        say(page, "A passing thought")
        ended(page)
        assert page.evaluate("[...document.querySelectorAll('main, .transcript')].every(e => e.scrollWidth <= 360)")
        act("Rename")
        page.get_by_label("Title", exact=True).fill("Kept")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text("Kept")
        with page.expect_download() as download:
            act("Export")
        assert json.loads(download.value.path().read_text())["items"][0]["detail"] == "A passing thought"
        act("Archive")
        button(page, "Threads").click()
        listed, address = page.locator(".threads li a", has_text="Kept"), page.url
        expect(listed).to_have_count(0)
        page.get_by_label("Archived").check()
        listed.click()
        act("Delete")
        button(page.get_by_role("dialog"), "Delete").click()
        expect(listed).to_have_count(0)
        page.goto(address)
        expect(page.get_by_role("alert")).to_contain_text("There is no thread")


def test_a_long_thread_opens_at_its_end_and_pages_back(page, person):
    person.provider.says(Step(calls=[("read", {"path": f"file-{n}"}) for n in range(100)]))
    say(page, "Read them all")
    ended(page)
    ids = "entries => entries.map(entry => entry.dataset.id)"
    whole = page.locator(".entries > *").evaluate_all(ids)
    page.reload()
    expect(page.locator(".ending")).to_be_in_viewport()
    assert page.locator(".entries > *").count() == 80
    button(page, "Show earlier").click()
    expect(page.locator(".said")).to_have_count(1)
    assert page.locator(".entries > *").evaluate_all(ids) == whole


def test_a_page_can_be_capped_or_read_only(page, person):
    def reload_with(**changes):
        def rewrite(route):
            body = (response := route.fetch()).text()
            given = re.search(r'data-setup="([^"]*)"', body)[1]
            setup = html.escape(json.dumps(json.loads(html.unescape(given)) | changes))
            route.fulfill(response=response, body=body.replace(given, setup))

        page.route(lambda url: url.split("#")[0].endswith("/"), rewrite, times=1)
        page.reload()

    reload_with(loosest="ask", posture="full_access")
    expect(page.get_by_label("Posture").locator("option:enabled")).to_have_text(["Ask"])
    person.provider.says(call("bash", command="touch capped"))
    say(page, "Go")
    expect(button(page, "Deny")).to_be_visible()
    reload_with(read_only=True)
    expect(page.get_by_role("region", name="Approval")).to_contain_text("touch capped")
    assert page.get_by_role("button").all_inner_texts() == ["100 in (40% cached), 10 out", ""]
