"""`appliance agent web`, and Chromium that can reach only loopback."""

import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)


@contextmanager
def chromium(home):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            env={"HOME": str(home), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"},
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu"],
        )
        yield browser
        browser.close()


@contextmanager
def serving(user, *words):
    """Gives the launch link."""
    with user.spawn("agent", "web", *words) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            yield line.split()[-1]
        finally:
            process.kill()
        assert "Traceback" not in process.stderr.read()


@contextmanager
def window(browser, **options):
    """A page, which must throw nothing and break no rule of its policy."""
    errors = []

    def logged(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            errors.append(message.text)

    with browser.new_context(**{"viewport": {"width": 1280, "height": 800}} | options) as context:
        page = context.new_page()
        page.on("console", logged)
        page.on("pageerror", lambda error: errors.append(str(error)))
        yield page
    assert not errors


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def ended(page, turns=1):
    expect(page.locator(".ending")).to_have_count(turns)


def pieces(text):
    """As a model sends it."""
    return re.findall(r"\s*\S{1,4}|\s+", text)
