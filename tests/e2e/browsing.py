"""Real Chromium in the lab's outside world, trusting the appliance's CA as a person's browser would."""

import re
import shlex
import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.e2e.web_driving import CONSOLE, PASSWORD, SECONDS
from tests.lab import addresses
from tests.lab.commands import call

expect.set_options(timeout=SECONDS * 1000)

_NAMES = [
    *(f"MAP {prefix}{addresses.APPLIANCE_DOMAIN} {addresses.HOST}" for prefix in ("", "*.")),
    *(f"MAP {name} {addresses.OUTSIDE}" for name in ("*.test", "github.com")),
    "MAP * ~NOTFOUND",
]
# Chromium logs every refused request, and a form that shows a refusal is working as it should.
_REFUSAL = re.compile(r"Failed to load resource: the server responded with a status of 4")


class Chromium:
    def __init__(self, browser):
        self._browser = browser
        self.errors = []
        """What the console's pages logged or threw. A test that expects one clears it."""

    def window(self, person=None, **options):
        """A page in a profile of its own, with the console's cookies of a `web_driving.Person` if one is given."""
        context = self._browser.new_context(base_url=CONSOLE, **{"viewport": {"width": 1280, "height": 800}} | options)
        context.set_default_timeout(SECONDS * 1000)
        context.on("page", self._watch)
        cookies = person.cookies[addresses.APPLIANCE_DOMAIN] if person else {}
        flags = {"url": CONSOLE, "secure": True, "httpOnly": True, "sameSite": "Lax"}
        context.add_cookies([{"name": name, "value": value, **flags} for name, value in cookies.items()])
        return context.new_page()

    def _watch(self, page):
        def note(text):
            if page.url.startswith(f"{CONSOLE}/"):
                self.errors.append(f"{page.url}: {text}")

        def logged(message):
            refusal = _REFUSAL.match(message.text) and "/static/" not in message.location["url"]
            if message.type == "error" and not refusal:
                note(message.text)

        page.on("console", logged)
        page.on("pageerror", note)

    def close_windows(self):
        """Return the errors."""
        for context in self._browser.contexts:
            context.close()
        errors, self.errors = self.errors, []
        return errors


@contextmanager
def chromium_in(lab, home):
    database = home / ".pki/nssdb"
    database.mkdir(parents=True)
    certutil = ("certutil", "-d", f"sql:{database}")
    call(*certutil, "-N", "--empty-password")
    authorities = {
        "appliance": lab.run("cat /usr/local/share/ca-certificates/appliance.crt").stdout,
        "lab": (Path(lab.plan.authority) / "ca.crt").read_text(),
    }
    for name, pem in authorities.items():
        call(*certutil, "-A", "-a", "-t", "C,,", "-n", name, input=pem)
    launcher = home / "chromium"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(lab.outside_command(shutil.which("chromium")))} "$@"\n')
    launcher.chmod(0o755)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=launcher,
            env={"HOME": str(home), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"},
            args=[f"--host-resolver-rules={', '.join(_NAMES)}", "--disable-gpu", "--disable-quic"],
        )
        yield Chromium(browser)
        browser.close()


def sign_in(page, email, password=PASSWORD):
    """On the sign-in page."""
    page.get_by_label("Email address").fill(email)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Sign in").click()


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def answer(page, submit, fields=None):
    """Fill in the open dialog by its labels, and submit it."""
    dialog = page.get_by_role("dialog")
    for label, value in (fields or {}).items():
        dialog.get_by_label(re.compile(f"^{label}")).fill(value)
    press(dialog, submit)
