import json
import re
from urllib.parse import urlsplit

import httpx2
import psutil
from playwright.sync_api import expect
from starlette.requests import Request

from appliance.agent.web.door import Door
from tests.agent.driving import wait_for
from tests.agent.scripted import Provider
from tests.agent.web.browsing import serving, window


def test_the_link_lets_in_one_browser_and_nothing_else(browser, user, tmp_path):
    opener, given = tmp_path / "browser", tmp_path / "arguments"
    opener.write_text(f'#!/bin/sh\necho "$@" > {given}\n')
    opener.chmod(0o755)
    user.env |= {"BROWSER": str(opener), "DISPLAY": "none"}
    with serving(user) as link, window(browser) as page, window(browser) as second, Provider() as neighbour:
        origin, code = link.split("/#")
        listening = [each for each in psutil.net_connections() if each.status == "LISTEN"]
        assert {each.laddr.ip for each in listening if each.laddr.port == urlsplit(link).port} == {"127.0.0.1"}
        argument = wait_for(lambda: given.exists() and given.read_text().strip())
        (signpost,) = user.home.glob("keys/launch-*")
        assert argument == signpost.as_uri() and signpost.stat().st_mode & 0o077 == 0

        page.goto(argument)
        expect(page.get_by_text(re.compile("Sandbox: linux-"))).to_be_visible()
        assert code not in page.url and not signpost.exists()
        second.goto(link)
        expect(second.get_by_text("This link has been used")).to_be_visible()
        (cookie,) = page.context.cookies()
        assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")

        base, mine = page.url, {"cookie": f"{cookie['name']}={cookie['value']}"}
        with page.expect_request(f"{neighbour.url}/") as visit:
            page.goto(f"{neighbour.url}/")
        assert cookie["value"] not in json.dumps(visit.value.all_headers())

        with httpx2.Client(trust_env=False) as client:
            for status, method, url, headers in [
                (200, "GET", f"{base}v1/threads", mine),
                (201, "POST", f"{base}v1/threads", mine | {"origin": origin}),
                (401, "GET", f"{base}v1/threads", {}),
                (401, "GET", base, {"cookie": f"{cookie['name']}=guess"}),
                (401, "GET", f"{origin}/v1/threads", mine),
                (401, "GET", f"{base}v1/threads", mine | {"sec-fetch-site": "same-site"}),
                (401, "GET", f"{origin}/static/..%2fdoor.py", {}),
                (401, "POST", f"{origin}/launch", {"origin": origin}),
                (403, "POST", f"{base}v1/threads", mine),
                (403, "POST", f"{base}v1/threads", mine | {"origin": neighbour.url}),
                (403, "GET", f"{base}v1/threads", mine | {"host": "rebound.test"}),
            ]:
                assert client.request(method, url, headers=headers).status_code == status, (method, url, headers)


def test_a_link_lasts_ten_minutes_or_until_the_next():
    clock = [1000.0]
    door = Door(lambda _: None, lambda: clock[0])

    def trade(link):
        headers = [(b"origin", b"http://127.0.0.1"), (b"x-launch-code", link[2:].encode())]
        return door.admit(
            Request({"type": "http", "method": "POST", "path": "/launch", "headers": headers})
        ).status_code

    assert trade("/#") == 401
    replaced, fresh = door.new_link(), door.new_link()
    clock[0] += 599
    assert [trade(replaced), trade(fresh), trade(fresh)] == [401, 200, 401]
    late = door.new_link()
    clock[0] += 600
    assert trade(late) == 401
