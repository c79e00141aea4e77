"""Blocks and the minimum age, in metadata and for a direct fetch."""

import gzip
import http.client
import json
import os

import pytest

from appliance.audit.events.packages import PackageFetched, PackageRefused
from appliance.packages import npm, pypi
from tests.lab.addresses import APT, NPM, PYPI
from tests.lab.registries.stock import npm_path

AGES = {"1.0.0": 30, "1.1.0": 20, "2.0.0-rc.1": 10, "2.0.0": 1}
PAGE = f"https://{NPM}/@a%2flib"


def tarball(version):
    return f"https://{NPM}{npm_path('@a/lib', version)}"


@pytest.mark.parametrize("accept", [npm.BRIEF, npm.DATED])
@pytest.mark.parametrize("rule", [{"blocks": ["@a/lib@2.0.0"]}, {"min_age": "7d"}])
def test_npm_is_offered_an_older_version_and_refused_the_file_even_from_the_cache(rig, rule, accept):
    rig.stock.npm("@a/lib", AGES)
    before = rig.ask(PAGE, headers={"Accept": accept})
    assert (before.json()["dist-tags"], rig.ask(tarball("2.0.0")).status) == ({"latest": "2.0.0"}, 200)
    rig.set_policy(**rule)
    after = rig.ask(PAGE, headers={"Accept": accept, "If-None-Match": before.headers["ETag"]})
    assert (after.json()["dist-tags"], list(after.json()["versions"])) == ({"latest": "1.1.0"}, list(AGES)[:-1])
    assert "@a/lib@2.0.0" in after.headers["npm-notice"] and "ETag" not in after.headers
    assert [rig.ask(url).status for url in (tarball("2.0.0"), f"{PAGE}/2.0.0", f"{PAGE}/latest")] == [403] * 3
    assert [rig.ask(url).status for url in (tarball("1.1.0"), f"{PAGE}/1.1.0")] == [200] * 2
    refusal = rig.record.of(PackageRefused)[0]
    assert (refusal.package, refusal.version) == ("@a/lib", "2.0.0")
    assert [each.version for each in rig.record.of(PackageFetched)] == ["2.0.0", "1.1.0"]


@pytest.mark.parametrize("accept", [pypi.DATED, "text/html"])
@pytest.mark.parametrize("rule", [{"blocks": ["My.Lib==2"]}, {"min_age": "7d"}])
def test_pip_is_offered_an_older_version_and_refused_the_file(rig, rule, accept):
    files = rig.stock.pypi("my_lib", {"1.0": 30, "2.0": 1})
    rig.upstream.registries.placed[f"{PYPI}/simple/my-lib/"] = rig.upstream.registries.placed[f"{PYPI}/simple/my_lib/"]
    rig.set_policy(**rule)
    assert [rig.ask(url).status for url in files.values()] == [200, 403]
    page = rig.ask(f"https://{PYPI}/simple/my-lib/", headers={"Accept": accept}).body.decode()
    assert [url in page for url in files.values()] == [True, False]


def test_a_large_compressed_description_is_judged_and_passed_on_as_it_came_if_nothing_is_withheld(rig):
    versions = {f"1.{minor}.0": {"description": "x" * 2000} for minor in range(3000)}
    dates = dict.fromkeys(versions, "2020-01-01T00:00:00Z") | {"1.2999.0": "2999-01-01T00:00:00Z"}
    whole = {"name": "@a/lib", "dist-tags": {"latest": "1.2999.0"}, "versions": versions, "time": dates}
    packed = gzip.compress(json.dumps(whole).encode(), 1)
    rig.stock.place(f"{NPM}/@a/lib")
    rig.upstream.registries._send = lambda request, *_: request.reply(
        [packed], content_type="application/json", headers={"Content-Encoding": "gzip"}
    )
    rig.set_policy(min_age="7d")
    answer = rig.ask(PAGE, headers={"Accept-Encoding": "gzip, br"})
    assert (answer.headers["Content-Encoding"], answer.json()["dist-tags"]) == (None, {"latest": "1.2998.0"})
    rig.set_policy(blocks=["@a/lib@9.0.0"])
    answer = rig.ask(PAGE, headers={"Accept-Encoding": "gzip, br"})
    assert (answer.headers["Content-Encoding"], answer.body) == ("gzip", packed)


def test_no_spelling_of_a_blocked_files_address_passes(rig):
    rig.stock.npm("@a/lib", AGES)
    rig.set_policy(blocks=["npm:@a/lib@2.0.0", "hello@1:2.10-3"])
    paths = [
        *("/@a%2flib/-/lib-2.0.0.tgz", "/%40a%2Flib/-/@a/lib-2.0.0.tgz", "//@a/lib/./-//lib-2.0.0.tgz"),
        *("/@A/Lib/-/LIB-2.0.0.TGZ", "/@a/lib/-/lib-2%2e0.0%252etgz", "/@a/lib/-/lib-2.0.0.tgz/?x"),
        *("/@a/lib/-/x/../lib-2.0.0.tgz", "/@a/lib/-/lib-2.0.0.tgz;x", "/@a/lib/-/lib-2.0.0.tgz%00"),
        *("/@a/lib/-/lib-2.0.0+x.tgz", "/@a/lib/-/lib-2.0.0.tgz#x", "/@a/lib/-/lib-2.0.0.tgz/%2e"),
    ]
    assert {path: rig.ask(f"https://{NPM}{path}").status for path in paths} == dict.fromkeys(paths, 403)
    assert "it steals keys" in rig.ask(f"http://{APT}/pool/hello_2.10-3_amd64.deb").reason
    assert rig.seen == []


def test_an_exemption_lifts_the_age_and_never_a_block(rig):
    rig.stock.npm("@a/lib", AGES)
    rig.set_policy(min_age="15d", exempt=["@a/*"], blocks=["@a/lib@2.0.0-rc.1"])
    assert list(rig.ask(PAGE).json()["versions"]) == ["1.0.0", "1.1.0", "2.0.0"]
    assert [rig.ask(tarball(version)).status for version in AGES] == [200, 200, 403, 200]


def test_a_release_with_no_date_is_held_back(rig):
    files = rig.stock.pypi("lib", {"1.0": 30}, html_only=True)
    rig.set_policy(min_age="7d")
    assert "does not say when lib@1.0 was released" in rig.ask(files["1.0"]).reason
    assert b"lib-1.0" not in rig.ask(f"https://{PYPI}/simple/lib/").body
    rig.set_policy(min_age="7d", exempt=["pypi:*"])
    assert rig.ask(files["1.0"]).status == 200


def test_a_package_of_one_undated_version_is_withheld_with_the_reason(rig):
    rig.stock.place(f"{NPM}/lib", b'{"name": "lib", "versions": {"1.0.0": {}}, "time": {}}', type="application/json")
    rig.set_policy(min_age="7d")
    assert "does not say when lib@1.0.0 was released" in rig.ask(f"https://{NPM}/lib").headers["npm-notice"]


def test_a_block_cuts_the_download_that_is_under_way(rig):
    rig.stock.npm("@a/lib", {"1.0.0": 9}, padding=os.urandom(6 << 20))
    with rig.begin(tarball("1.0.0")) as download:
        assert download.read(1000)
        rig.set_policy(blocks=["@a/lib"])
        with pytest.raises((http.client.IncompleteRead, OSError)):
            download.read()


def test_a_publisher_who_edits_a_package_is_shown_every_version(rig):
    rig.stock.npm("@a/lib", AGES)
    for publishing, shown in (([], False), (["npm"], True)):
        rig.set_policy(blocks=["@a/lib@2.0.0"], publishing=publishing)
        assert ("2.0.0" in rig.ask(f"{PAGE}?write=true").json()["versions"]) == shown
        assert rig.ask(f"{tarball('2.0.0')}?write=true").status == 403
