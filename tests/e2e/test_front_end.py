"""A declared front end: real nginx, set up as the manual says."""

import json
import re
from pathlib import Path

import pytest

from tests.e2e.driving import supervise
from tests.e2e.test_front_door import serve
from tests.e2e.web_driving import CONSOLE, outcome, start
from tests.lab import addresses, authority

DOMAIN, FOLDER, CONFIG = addresses.APPLIANCE_DOMAIN, "/tmp/front-end", "/etc/appliance/config.json"
FRONT, FRONTS_ADDRESS = f"{CONSOLE}:9443", "127.0.0.9"
MANUAL = Path(__file__).parents[2] / "docs/tls.md"
AS_IN_THE_LAB = {
    "listen 443": "listen 9443",
    "dev.example.com": DOMAIN,
    "/etc/nginx": FOLDER,
    "proxy_pass https://10.0.1.5:8443;": f"proxy_pass https://127.0.0.1:443; proxy_bind {FRONTS_ADDRESS};",
}


@pytest.fixture(scope="module", autouse=True)
def nginx(lab, tmp_path_factory):
    server = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    for written, wanted in AS_IN_THE_LAB.items():
        server = server.replace(written, wanted)
    pem = tmp_path_factory.mktemp("nginx") / "dev.pem"
    authority.issue(Path(lab.plan.authority), DOMAIN, pem)
    lab.put(f"{FOLDER}/dev.pem", pem.read_bytes())
    lab.put(f"{FOLDER}/nginx.conf", f"daemon off; pid nginx.pid; events {{}} http {{ access_log off; {server} }}")
    before = lab.run(f"cat {CONFIG}").stdout
    config = json.loads(before)
    config["door"]["front_end"] = [f"{FRONTS_ADDRESS}/32"]
    lab.put(CONFIG, json.dumps(config))
    try:
        supervise(lab, "restart", "frontdoor")
        lab.run(
            f"""
            set -e; cd {FOLDER}; mkdir -p /var/lib/nginx
            openssl x509 -in /var/lib/appliance/keys/ca-{DOMAIN}.pem >appliance-ca.crt
            apt-get update -qq; apt-get download -qq nginx; dpkg --extract nginx_*.deb .
            systemd-run --quiet --collect --unit test-nginx {FOLDER}/usr/sbin/nginx -p {FOLDER} -c nginx.conf -e errors
            curl -fsSk --retry 20 --retry-all-errors --retry-delay 1 {FRONT}/install/lines
            """
        )
        yield
    finally:
        lab.put(CONFIG, before)
        lab.run(f"systemctl stop test-nginx; rm -r {FOLDER}")
        supervise(lab, "restart", "frontdoor")
        lab.wait_until_healthy()


def test_forwarded_headers_are_believed_from_the_front_end_and_from_nobody_else(lab, crew):
    def address_seen(origin, name):
        body = json.dumps({"name": name, "scopes": ["read"]})
        lied = {"X-Forwarded-For": "1.2.3.4", "Content-Type": "application/json"}
        return crew.browser.request("POST", f"{origin}/v1/tokens", body, lied).json["address"]

    assert [address_seen(FRONT, "through"), address_seen(CONSOLE, "past")] == ["10.77.1.1"] * 2

    def status_from(source):
        said = f"-H 'Host: inner' -H 'X-Forwarded-Host: {DOMAIN}' -H 'X-Forwarded-Proto: https'"
        curl = f"curl -sk -o /dev/null -w '%{{http_code}} ' --interface {source} {said}"
        return lab.run(f"for scheme in http https; do {curl} $scheme://127.0.0.1/install/lines; done").stdout.split()

    assert [status_from(FRONTS_ADDRESS), status_from("127.0.0.1")] == [["200", "200"], ["307", "307"]]


def test_commands_and_large_files_pass_through_it(lab, crew):
    workspace = f"{FRONT}/v1/orgs/-/workspaces/box"
    with crew.browser.websocket(f"{workspace}/stream") as websocket:
        start(websocket, "echo", "through")
        assert outcome(websocket)[0] == b"through\n"
    data = bytes(range(256)) * 20_000
    assert crew.browser.request("PUT", f"{workspace}/files?path=fronted", iter([data])).status == 200
    assert crew.browser.get(f"{workspace}/files?path=fronted").body == data


def test_a_previews_page_cannot_name_another_origin_through_it(lab, crew):
    host = serve(crew.box, port=3456).removeprefix("https://").rstrip("/")
    token = crew.browser.api("POST", "tokens", {"name": "fronted", "scopes": ["workspaces"]})["token"]
    curl = f"curl -sk -H 'Host: {host}:9443' -H 'Authorization: Bearer {token}' -H 'X-Forwarded-Host: {DOMAIN}'"
    lab.run(f"{curl} {FRONT}/v1/me")
    assert "/v1/me" in crew.box.run("cat /tmp/requests").stdout
