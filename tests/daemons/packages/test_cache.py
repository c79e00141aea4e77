"""The cache, the hashes, and the record of fetches."""

import hashlib
import http.client
import lzma
import os
import threading

import pytest

from appliance.audit.events.packages import PackageFetched, PackageRefused
from tests.daemons.packages.harness import ORGS
from tests.e2e.driving import eventually
from tests.lab.addresses import APT, NPM
from tests.lab.registries.stock import npm_path


def url(version="1.0.0"):
    return f"https://{NPM}{npm_path('lib', version)}"


def downloads(rig):
    return sum(each["path"].endswith((".tgz", ".whl", ".deb")) for each in rig.seen)


def stored(rig):
    return [path for path in rig.cache.rglob("*") if path.is_file()]


def put_deb(rig):
    deb = b"!<arch>\nhello"
    stanza = f"Package: hello\nFilename: pool/hello_2.10+b1_all.deb\nSHA256: {hashlib.sha256(deb).hexdigest()}\n"
    index = lzma.compress(stanza.encode())
    listed = (f" {hashlib.sha256(index).hexdigest()} 1 main/binary-{each}/Packages.xz\n" for each in ("amd64", "arm64"))
    rig.stock.place(f"{APT}/dists/stable/InRelease", f"SHA256:\n{''.join(listed)}".encode())
    for each in ("amd64", "arm64"):
        rig.stock.place(f"{APT}/dists/stable/main/binary-{each}/Packages.xz", index)
    rig.stock.place(f"{APT}/pool/hello_2.10+b1_all.deb", deb)
    return f"http://{APT}/pool/hello_2.10%2bb1_all.deb"


def test_each_organisation_fetches_a_file_once_and_every_fetch_is_recorded(rig):
    rig.stock.npm("lib", {"1.0.0": 9})
    for address in (url(), rig.stock.pypi("lib", {"2.0": 9})["2.0"], put_deb(rig)):
        before = downloads(rig)
        answers = [rig.ask(address, org=org) for org in ("acme", "acme", "globex")]
        assert ({(each.status, each.body) for each in answers}, downloads(rig) - before) == (
            {(200, answers[0].body)},
            2,
        )
    fetched = [(each.registry, each.package, each.version, each.cached) for each in rig.record.of(PackageFetched)]
    releases = [("npm", "lib", "1.0.0"), ("pypi", "lib", "2.0"), ("apt", "hello", "2.10+b1")]
    assert fetched == [(*release, cached) for release in releases for cached in (False, True, False)]
    assert (rig.ask(url("9.9.9")).status, len(rig.record.of(PackageFetched))) == (404, 9)


def test_no_byte_is_served_that_the_record_has_not_taken(rig):
    rig.stock.npm("lib", {"1.0.0": 9})
    for _ in ("from the registry", "from the cache"):
        answers, rig.record.stalled = [], []
        asking = threading.Thread(target=lambda answers=answers: answers.append(rig.ask(url())))
        asking.start()
        (then,) = eventually(lambda: rig.record.stalled)
        rig.call(lambda then=then: then("the disk is full"))
        asking.join()
        assert "cannot be recorded" in answers[0].reason
        rig.record.stalled = None
        assert rig.ask(url()).status == 200


def test_ranges_and_conditions_are_answered_alike_by_the_registry_and_the_cache(rig):
    content = rig.stock.npm("lib", {"1.0.0": 9})["1.0.0"]
    tag = rig.ask(url(), "HEAD").headers["ETag"]
    for fetched_upstream in (5, 0):
        before = downloads(rig)
        for wanted, part in (("3-9", content[3:10]), ("-7", content[-7:]), ("20-", content[20:])):
            answer = rig.ask(url(), headers={"Range": f"bytes={wanted}", "If-Range": tag})
            assert (answer.status, answer.body) == (206, part)
        assert rig.ask(url(), headers={"If-None-Match": tag}).status == 304
        assert (rig.ask(url()).body, downloads(rig) - before) == (content, fetched_upstream)
    assert rig.ask(url(), headers={"Range": "bytes=3-9", "If-Range": '"other"'}).body == content
    assert rig.ask(url(), headers={"Range": "bytes=99999-"}).status == 416


@pytest.mark.parametrize("size", [0, 3 << 20])
@pytest.mark.parametrize("fault", ["framed", "unframed", "swapped"])
def test_a_cut_or_swapped_download_is_neither_served_whole_nor_kept(rig, fault, size):
    content = rig.stock.npm("lib", {"1.0.0": 9}, padding=os.urandom(size))["1.0.0"]
    rig.stock.place(url()[8:], content + b"x" * (fault == "swapped"), cut=fault != "swapped" and fault)
    if size:
        with pytest.raises((http.client.IncompleteRead, OSError)):
            rig.ask(url())
    else:
        assert rig.ask(url()).status in (403, 503)
    assert stored(rig) == []
    assert fault != "swapped" or rig.record.of(PackageRefused)[0].rule == "hash"
    rig.stock.place(url()[8:], content)
    assert (rig.ask(url()).body == content, len(stored(rig))) == (True, 1)


def test_a_file_whose_hash_the_registry_does_not_state_is_served_and_not_kept(rig):
    rig.stock.place(url()[8:], b"content")
    assert (rig.ask(url()).body, stored(rig)) == (b"content", [])


def test_the_cache_outlives_a_restart_and_a_damaged_copy_is_fetched_again(make_rig):
    rig = make_rig()
    content = rig.stock.npm("lib", {"1.0.0": 9})["1.0.0"]
    rig.ask(url())
    (copy,) = stored(rig)
    (copy.parent / "draft-left").write_bytes(b"half")
    rig = make_rig()
    assert (rig.ask(url()).body, rig.seen, stored(rig)) == (content, [], [copy])
    content = rig.stock.npm("lib", {"1.0.0": 9})["1.0.0"]
    for damage in (lambda data: b"x" + data[1:], lambda data: data[:-9], lambda _: b""):
        before = downloads(rig)
        copy.write_bytes(damage(copy.read_bytes()))
        os.utime(copy, (1, 1))
        assert (rig.ask(url()).body, downloads(rig) - before) == (content, 1)


def test_what_was_used_longest_ago_makes_room(make_rig):
    rig = make_rig(cache_bytes=100_000)
    rig.stock.npm("lib", {"4.0.0": 9}, padding=os.urandom(60_000))
    rig.stock.npm("lib", dict.fromkeys(["1.0.0", "2.0.0", "3.0.0"], 9), padding=os.urandom(40_000))
    for major in (1, 2, 1, 3, 4, 1, 2):
        assert rig.ask(url(f"{major}.0.0")).status == 200
        assert sum(path.stat().st_size for path in stored(rig)) <= 100_000
    assert [each.cached for each in rig.record.of(PackageFetched)] == [False, False, True, False, False, True, False]


def test_a_release_that_its_registry_has_withdrawn_does_not_live_on(rig):
    rig.stock.npm("lib", {"1.0.0": 9})
    rig.ask(url())
    rig.upstream.registries.placed.clear()
    assert rig.ask(url()).status == 200
    (entry,) = rig.proxy.cache.shelf(ORGS["acme"]).entries.values()
    entry.confirmed -= 3601
    rig.now += 3601
    rig.set_policy()
    assert (rig.ask(url()).status, stored(rig)) == (404, [])


def test_a_removed_organisations_cache_goes_with_it(rig):
    rig.stock.npm("lib", {"1.0.0": 9})
    for org in ORGS:
        rig.ask(url(), org=org)
    rig.call(lambda: rig.proxy.cache.keep_only([ORGS["acme"]]))
    eventually(lambda: [path.name for path in rig.cache.iterdir()] == [ORGS["acme"]])


def test_a_replaced_release_is_checked_against_its_new_hash(rig):
    rig.stock.npm("lib", {"1.0.0": 9})
    rig.set_policy(min_age="1d")
    assert (rig.ask(url(), "HEAD").status, stored(rig)) == (200, [])
    content = rig.stock.npm("lib", {"1.0.0": 9}, padding=b"new")["1.0.0"]
    assert (rig.ask(url()).body, len(stored(rig))) == (content, 1)
