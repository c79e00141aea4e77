"""Packages as people write them, and as paths name them."""

from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.errors import Invalid
from appliance.names import REGISTRIES, parse_name
from appliance.packages.headers import for_reading, wanted_span
from appliance.packages.hosts import RegistryHosts, login_name
from appliance.packages.locations import Location, checked_path, identify
from appliance.packages.names import Release, parse_selector
from appliance.policy.egress import EgressPolicy, Rule, RuleSet, Subject
from appliance.policy.hosts import parse_host
from appliance.policy.layers import Layers
from appliance.policy.packages import Terms
from appliance.policy.settings import SETTINGS

NAMES = st.from_regex(r"[a-z][a-z0-9]{0,8}([-.][a-z][a-z0-9]{0,5}){0,2}", fullmatch=True)
VERSIONS = st.from_regex(r"[0-9]\.[0-9]\.[1-9][0-9]?", fullmatch=True)


def release_at(path):
    file = identify(set(REGISTRIES), Location(True, "a.test", 443, checked_path(path)))
    return file and file.release


@pytest.mark.parametrize(
    ("path", "release"),
    [
        ("/repo/npm/@types/ms/-/ms-2.1.0-rc.1.tgz", ("npm", "@types/ms", "2.1.0-rc.1")),
        ("/api/npm/x/@types/ms/-/@types/ms-2.1.0.tgz", ("npm", "@types/ms", "2.1.0")),
        ("/base-64/-/base-64-1.0.0.tgz", ("npm", "base-64", "1.0.0")),
        (f"/download/@acme/lib/1.2.3/{'a' * 40}", ("npm", "@acme/lib", "1.2.3")),
        ("/p/ab/Flask_Login-0.6.3-1-py3-none-any.whl", ("pypi", "flask-login", "0.6.3")),
        ("/p/torch-2.1.0%2Bcpu-cp311-cp311-linux_x86_64.whl", ("pypi", "torch", "2.1.0+cpu")),
        ("/p/py-3to2-1.0.tar.gz", ("pypi", "py-3to2", "1.0")),
        ("/p/pytz-2004d.tar.gz", ("pypi", "pytz", "2004d")),
        ("/debian/pool/main/g/g%2b%2b_12.2.0-3%7edeb12_amd64.deb", ("apt", "g++", "12.2.0-3~deb12")),
        ("/vscode/asset/a/b-c/1.2.3/Microsoft.VisualStudio.Services.VSIXPackage", ("open-vsx", "a.b-c", "1.2.3")),
        ("/api/a/b-c/1.2.3/file/a.b-c-1.2.3.vsix", ("open-vsx", "a.b-c", "1.2.3")),
        ("/api/a/b/linux-x64/1.2.3/file/a.b-1.2.3@linux-x64.vsix", ("open-vsx", "a.b", "1.2.3")),
        ("/a/b/1.2.3/a.b-1.2.3.vsix", ("open-vsx", "a.b", "1.2.3")),
        ("/debian/pool/main/h/hello/hello_2.10.orig.tar.gz", None),
        ("/debian/dists/stable/main/dep11/icons-48x48.tar.gz", None),
        ("/p/old-1.0.tar.lzma", ("pypi", "old", "1.0")),
        ("/@types/ms/download/@types/ms-2.1.0.tgz", ("npm", "@types/ms", "2.1.0")),
        ("/p/six-1.17.0-py2.py3-none-any.whl.metadata", None),
        ("/@types%2fms", None),
        ("/simple/six/", None),
    ],
)
def test_a_file_is_known_by_its_path(path, release):
    assert release_at(path) == release


@given(NAMES, VERSIONS, st.data())
def test_a_block_covers_a_file_however_its_path_is_encoded(name, version, data):
    wheel = f"{name.replace('-', '_')}-{version}-py3-none-any.whl"
    for path in (
        f"/{name}/-/{name}-{version}.tgz",
        f"/p/{wheel}",
        f"/p/{name}-{version}.zip",
        f"/{name}_{version}_all.deb",
    ):
        written = "/" + "".join(data.draw(st.sampled_from([c, c.upper(), f"%{ord(c):02x}"])) for c in path[1:])
        assert parse_selector(f"{name}@{version}").covers(release_at(written))
        assert not parse_selector(f"{name}@{version}1").covers(release_at(written))
        assert not parse_selector(f"{name}x").covers(release_at(written))


@given(st.text(max_size=60))
def test_any_text_is_read_or_refused(text):
    for read in (parse_selector, release_at, lambda each: release_at("/" + quote(each, errors="replace") + ".whl")):
        try:
            read(text)
        except Invalid as error:
            assert str(error)


@pytest.mark.parametrize(
    ("written", "release", "covered"),
    [
        ("\ufeff PyPI:Flask.Login == 0.6\r\n", ("pypi", "flask-login", "0.6.0"), True),
        ("torch@2.1.0", ("pypi", "torch", "2.1.0+cpu"), True),
        ("lib@1.3", ("npm", "lib", "1.3.2"), True),
        ("lib@1", ("npm", "lib", "1.3.2"), True),
        ("lib@1.3", ("npm", "lib", "1.30.0"), False),
        ("lib@1.3.2-rc", ("npm", "lib", "1.3.2-rc.1"), False),
        ("lib@1.3", ("pypi", "lib", "1.3.2"), False),
        ("lib@v1.0.0", ("npm", "lib", "1.0.0"), True),
        ("@acme/*", ("npm", "@acme/lib", "1.0.0"), True),
        ("@acme/*", ("npm", "@acme-evil/lib", "1.0.0"), False),
        ("a.b", ("npm", "a-b", "1.0.0"), False),
        ("lib", ("npm", "@acme/lib", "1.0.0"), False),
        ("npm:six", ("pypi", "six", "1.0"), False),
        ("lib@1.0.0", ("npm", "lib", "1.0.0-rc.1"), False),
    ],
)
def test_a_selector_covers_what_its_registry_takes_for_the_same(written, release, covered):
    assert parse_selector(written).covers(Release(*release)) == covered


@pytest.mark.parametrize("written", ["", "lib@", "lib@^1.2", "lib@1.x", "lib>=2", "lib@latest", "gem:rails", "a b"])
def test_a_range_is_refused_since_it_would_block_nothing(written):
    with pytest.raises(Invalid, match="one exact version"):
        parse_selector(written)


@given(
    st.dictionaries(st.sampled_from(["accept", "range", "if-range", "if-none-match", "if-modified-since"]), st.text())
)
def test_the_headers_of_a_read_stay_short_whatever_was_sent(given_headers):
    kept = for_reading(given_headers)
    assert all(value.isascii() and value.isprintable() and len(value) < 400 for value in kept.values())


@given(st.integers(0, 30), st.integers(0, 30), st.integers(1, 20))
def test_a_range_is_the_slice_that_it_names(first, last, size):
    whole = range(size)
    assert wanted_span({"range": f"bytes={first}-{last}"}, {}, size) == (
        whole[first : last + 1] if last >= first else None
    )
    assert wanted_span({"range": f"bytes=-{last + 1}"}, {}, size) == whole[-last - 1 :]


@pytest.mark.parametrize("port", [80, 443, 8443])
@pytest.mark.parametrize("rule", [None, "npm.a.test", "*.a.test"])
def test_a_registry_goes_to_the_package_proxy_whichever_rule_lets_it_through(rule, port):
    hosts = RegistryHosts({"npm": ["npm.a.test", "both.a.test"], "pypi": ["both.a.test:8443"], "other": ["b.a.test"]})
    policy = EgressPolicy(RuleSet([Rule(rule, port, "allow", "")] if rule else [], registries=hosts.by_pattern))

    def detoured(host, *tunnelled):
        return policy.decide(Subject(mode="observe", tunnelled=tunnelled), parse_host(host), port, 0).to_packages

    assert detoured("NPM.a.test.") and detoured("npm.a.test", "pypi") and detoured("both.a.test", "npm")
    assert not (detoured("npm.a.test", "npm") or detoured("both.a.test", "npm", "pypi") or detoured("b.a.test"))
    assert not Terms(["npm"]).publishes_to(hosts.registries("both.a.test"))


def test_the_longest_age_wins_and_strict_only_reads():
    assert [SETTINGS["packages.min_age"].parse(each) for each in ("1 Week", "36h", "0")] == ["7d", "36h", "none"]
    layers = Layers({"packages.min_age": "2d"}, {"packages.min_age": "36h", "packages.npm": "publish"})
    assert (layers.effective("packages.min_age").value, layers.effective("packages.npm").value) == ("2d", "publish")
    assert Layers({}, layers.organisation, {"profile": "strict"}).effective("packages.npm").value == "read-only"


@pytest.mark.parametrize("host", ["a.test", "10.0.0.1", "::1", "a-very-long-one." * 10 + "test", "abcdefghijk.l"])
def test_every_host_has_a_name_for_its_login(host):
    assert parse_name(login_name(host), "credential") != login_name(host + "x")
