"""What reaches a registry, and with whose login."""

import gzip
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from appliance.audit.events.packages import PackageRefused, PackageWritten
from appliance.config import Network
from daemons.packages.guest import REQUESTS_AT_ONCE
from tests.daemons.packages.harness import FORGED
from tests.e2e.driving import eventually
from tests.lab.addresses import APT, NPM, PYPI, PYPI_FILES
from tests.lab.registries.stock import npm_path

LIB, TARBALL = f"https://{NPM}/lib", f"https://{NPM}{npm_path('lib', '1.0.0')}"
AUDIT = f"https://{NPM}/-/npm/v1/security"
TOKEN = "Bearer ORGSECRET"


def test_nothing_but_a_read_leaves_and_the_client_is_told_why(rig):
    for method in ("PUT", "POST", "DELETE", "PATCH", "OPTIONS", "TRACE", "get"):
        for url in (LIB, f"http://{APT}/upload", f"https://{PYPI}/-/npm/v1/security/audits"):
            answer = rig.ask(url, method, body=bytes(300_000))
            assert answer.status == 403
            assert "is read-only" in answer.reason and "is read-only" in answer.json()["error"]
    for body in (b"source", iter([b"source"])):
        assert "may have no body" in rig.ask(LIB, body=body).reason
    assert rig.seen == []
    assert rig.record.of(PackageRefused)[0].rule == "packages.npm read-only"
    rig.stock.npm("lib", {"1.0.0": 9})
    assert rig.ask(LIB).json()["name"] == "lib"


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_write_is_refused_behind_a_read_or_an_upgrade_on_the_same_connection(rig, scheme):
    rig.stock.npm("lib", {"1.0.0": 9})
    read, write = (f"{method} /lib HTTP/1.1\r\nHost: {NPM}\r\n" for method in ("GET", "PUT"))
    write += "Content-Length: 6\r\n\r\nsource"
    upgrade, last = "Connection: upgrade\r\nUpgrade: websocket\r\n\r\n", "Connection: close\r\n\r\n"
    with rig.connect(f"{scheme}://{NPM}/") as connection, connection.makefile("rb") as answers:
        connection.sendall(f"{read}\r\n{write}{read}{upgrade}{write}{read}{last}".encode())
        assert re.findall(rb"HTTP/1.1 (\d+)", answers.read()) == [b"200", b"403", b"200", b"403", b"200"]
    assert [(each["method"], "upgrade" in each["headers"]) for each in rig.seen] == [("GET", False)] * 3


@pytest.mark.parametrize("url", [LIB, TARBALL])
def test_a_read_carries_nothing_of_the_workspaces_own(rig, url):
    rig.stock.npm("lib", {"1.0.0": 9})
    names = "Authorization Cookie User-Agent X-HTTP-Method-Override Referer Accept Accept-Encoding If-None-Match Range"
    answer = rig.ask(f"{url}?token=SECRET", headers=dict.fromkeys(names.split(), "SECRET"))
    assert (answer.status, answer.headers["Set-Cookie"]) == (200, None)
    assert rig.seen and "SECRET" not in str(rig.seen)
    rig.ask(f"https://{NPM}/-/v1/search?text=left+pad&size=5&token=SECRET")
    assert rig.seen[-1]["path"] == "/-/v1/search?text=left+pad&size=5"


def test_the_host_header_must_be_the_name_that_was_judged(rig):
    rig.stock.npm("lib", {"1.0.0": 9})
    for host in (PYPI, "unlisted.test", f"{NPM}:8443", f"user@{NPM}", ""):
        assert "names another host" in rig.ask(LIB, headers={"Host": host}).reason
    assert rig.seen == []
    assert rig.ask(LIB, headers={"Host": f"{NPM.upper()}.:443"}).status == 200
    assert rig.seen[0]["headers"]["host"] == NPM


def test_the_registrys_certificate_is_verified(rig):
    answer = rig.ask(f"https://{FORGED}/lib")
    assert (answer.status, rig.seen) == (503, [])
    assert "TLS could not be set up" in answer.reason


def test_an_audit_query_is_written_anew_from_names_and_versions(rig):
    bulk = gzip.compress(json.dumps({"@a/b": ["1.0.0", "SECRET"], "a SECRET": ["1.0.0"]}).encode())
    assert rig.ask(f"{AUDIT}/advisories/bulk?SECRET", "POST", {"Content-Encoding": "gzip"}, bulk).status == 200
    assert json.loads(rig.seen[0]["body"]) == {"@a/b": ["1.0.0"]}
    leaf = {"version": "2.0.0", "integrity": "SECRET", "requires": {"c": "git+https://SECRET"}}
    tree = {"name": "SECRET", "requires": {"a": "^2.0.0"}, "dependencies": {"a": leaf}, "notes": "SECRET"}
    assert "advisories" in rig.ask(f"{AUDIT}/audits", "POST", body=json.dumps(tree)).json()
    assert json.loads(rig.seen[1]["body"])["dependencies"]["a"]["version"] == "2.0.0"
    bomb = gzip.compress(b" " * (20 << 20) + b"{}")
    for body, encoding in ((b"SECRET", "identity"), (b'{"dependencies":{"a":' * 9999, "identity"), (bomb, "gzip")):
        assert rig.ask(f"{AUDIT}/audits", "POST", {"Content-Encoding": encoding}, body).status == 403
    assert len(rig.seen) == 2 and "SECRET" not in str(rig.seen)


def test_publishing_is_recorded_and_uses_the_workspaces_login_alone(rig):
    rig.log_in(NPM, b"ORGSECRET")
    rig.set_policy(publishing=["npm"])
    assert rig.ask(LIB, "PUT", {"Authorization": "Bearer own"}, iter([b"sou", b"rce"])).status == 200
    assert rig.ask(f"https://{NPM}/-/npm/v1/tokens", "POST", body=b"{}").status == 200
    sent = [(each["headers"].get("authorization"), each["body"]) for each in rig.seen]
    assert sent == [("Bearer own", "source"), (None, "{}")]
    assert [each.bytes_out for each in rig.record.of(PackageWritten)] == [6, 2]
    assert rig.ask(f"https://{PYPI}/legacy/", "POST", body=b"source").status == 403


def test_a_private_registrys_login_is_added_for_its_own_organisation(rig):
    files = rig.stock.npm("lib", {"1.0.0": 9}, login=TOKEN)
    refused = rig.ask(LIB, headers={"Authorization": TOKEN})
    assert refused.status == 403 and f"appliance packages login {NPM}" in refused.reason
    rig.log_in(NPM, b"WRONGSECRET")
    assert b"WRONGSECRET" not in rig.ask(LIB).body
    rig.log_in(NPM, b"ORGSECRET")
    assert (rig.ask(LIB).json()["name"], rig.ask(TARBALL).body) == ("lib", files["1.0.0"])
    assert [rig.ask(url, org="globex").status for url in (LIB, TARBALL)] == [403, 403]
    assert rig.ask(LIB.replace("https", "http")).status == 403


def test_a_login_never_follows_a_redirect_to_another_host(rig):
    content = rig.stock.npm("lib", {"1.0.0": 9})["1.0.0"]
    rig.log_in(NPM, b"user:pass")
    rig.stock.place(TARBALL[8:], location=f"https://{PYPI_FILES}/blob?signature=1", login="Basic dXNlcjpwYXNz")
    rig.stock.place(f"{PYPI_FILES}/blob", content)
    rig.set_policy(denied=[PYPI_FILES])
    assert rig.ask(TARBALL).status == 302
    rig.set_policy()
    assert rig.ask(TARBALL).body == content
    (onward,) = (each for each in rig.seen if each["host"] == PYPI_FILES)
    assert onward["path"] == "/blob?signature=1" and "authorization" not in onward["headers"]
    for elsewhere in ("https://unlisted.test/blob", f"http://{NPM}/blob"):
        rig.stock.place(f"{NPM}{npm_path('lib', '2.0.0')}", location=elsewhere)
        assert rig.ask(TARBALL.replace("1.0.0", "2.0.0")).headers["Location"] == elsewhere


@pytest.mark.parametrize("ending", ["", "/-/auth-1.0.0.tgz", "/InRelease", "/-/ping", "/-/package/a/dist-tags"])
def test_a_login_cannot_be_used_to_read_the_accounts_own_secrets(rig, ending):
    path = f"/api/auth{ending}"
    rig.log_in(NPM, b"ORGSECRET")
    rig.stock.place(NPM + path, b"_auth = ACCOUNTSECRET", login=TOKEN)
    for headers in ({}, {"Range": "bytes=5-"}):
        answer = rig.ask(f"https://{NPM}{path}", headers=headers)
        assert answer.status == 403 and b"ACCOUNTSECRET" not in answer.body


def test_npms_services_get_the_login_and_no_other_route_passes_for_one(rig):
    rig.log_in(NPM, b"ORGSECRET")
    for prefix, status in (("", 200), ("/repo/npm", 200), ("/-/npm/v1/tokens", 403)):
        rig.stock.place(f"{NPM}{prefix}/-/ping", b"{}", type="application/json; charset=utf-8", login=TOKEN)
        assert rig.ask(f"https://{NPM}{prefix}/-/ping").status == status
        assert rig.ask(f"https://{NPM}{prefix}/-/npm/v1/security/audits", "POST", body=b"{}").status == status


def test_no_ranges_are_offered_where_a_login_leaves_them_out(rig):
    rig.stock.npm("lib", {"1.0.0": 9})
    assert rig.ask(TARBALL, "HEAD").headers["Accept-Ranges"] == "bytes"
    rig.log_in(NPM, b"ORGSECRET")
    assert rig.ask(TARBALL, "HEAD").headers["Accept-Ranges"] is None


def test_plain_http_goes_through_the_company_proxy(make_rig):
    rig = make_rig(network=Network(proxy="http://proxy.test:3128"))
    rig.stock.place(f"{APT}/dists/stable/InRelease", b"Origin: Lab")
    rig.stock.place(f"{APT}/quoting", login="none")
    assert rig.ask(f"http://{APT}/dists/stable/InRelease").body == b"Origin: Lab"
    assert rig.seen[0]["path"] == f"http://{APT}/dists/stable/InRelease"
    assert rig.seen[0]["headers"]["proxy-authorization"].encode() not in rig.ask(f"http://{APT}/quoting").body


def test_everything_is_refused_once_the_policy_is_stale(rig):
    rig.now += 61
    assert ("no current policy" in rig.ask(LIB).reason, rig.seen) == (True, [])


def test_a_workspace_that_fills_its_turns_holds_up_only_itself(rig):
    rig.stock.npm("lib", {"1.0.0": 9})
    guest = rig.tenants.by_workspace["acme"]
    rig.call(lambda: [guest.turns.acquire() for _ in range(REQUESTS_AT_ONCE)])
    with ThreadPoolExecutor(200) as pool:
        waiting = [pool.submit(rig.ask, f"http://{APT}/upload", "PUT") for _ in range(200)]
        try:
            eventually(lambda: len(guest.turns.waiting) == 200, 30)
            assert rig.ask(LIB, org="globex").status == 200
        finally:
            rig.call(guest.turns.release)
        assert {each.result().status for each in waiting} == {403}
