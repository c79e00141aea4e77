import json
from dataclasses import dataclass, field
from ipaddress import ip_address

import pytest

from appliance.config import HostConfig, Network
from appliance.install.configure import host_config
from appliance.install.presets import BUILT_IN
from appliance.install.registries import Registry, discover
from appliance.install.settings import Settings
from appliance.policy.hosts import parse_pattern

INDEX = "https://index.test/simple/"
PYTHON_PAGES = {
    INDEX + "six/": b'<a href="/help">?</a><a href="https://files.test/six-1.whl#sha256=0">six</a>',
    "https://files.test/six-1.whl#sha256=0": "https://cdn.test:8443/blob?signature=secret",
    "https://cdn.test:8443/blob?signature=secret": b"P",
}
ALL_HOSTS = ["cdn.test:8443", "files.test", "index.test"]


@dataclass
class FakeOutside:
    """A page is bytes, and a redirect is text."""

    pages: dict
    addresses: dict = field(default_factory=dict)
    network: Network = field(default_factory=Network)
    asked: list = field(default_factory=list)

    def get(self, url, limit):
        self.asked.append(url)
        if url not in self.pages:
            raise OSError("no answer")
        page = self.pages[url]
        return (page, b"") if isinstance(page, str) else (None, page[:limit])

    def resolve(self, host):
        return [ip_address(self.addresses.get(host, "203.0.113.1"))]


def pypi(outside, stated=None, previous=None):
    return discover("pypi", [INDEX], stated, previous or HostConfig(), outside)


def test_a_preset_holds_the_index_its_file_links_and_their_redirects():
    assert pypi(FakeOutside(PYTHON_PAGES)) == Registry(ALL_HOSTS, [])


def test_npm_tarballs_and_apt_redirects_are_followed():
    versions = {"versions": {"1.0.0": {"dist": {"tarball": "https://tarballs.test/a.tgz"}}}}
    outside = FakeOutside(
        {
            "https://npm.test/is-number": json.dumps(versions).encode(),
            "https://tarballs.test/a.tgz": b"x",
            "http://apt.test/dists/x/InRelease": "http://near.test/InRelease",
            "http://near.test/InRelease": b"x",
        }
    )
    npm = discover("npm", ["https://npm.test/"], None, HostConfig(), outside)
    apt = discover("apt", ["http://apt.test/dists/x/"], None, HostConfig(), outside)
    assert (npm, apt) == (Registry(["npm.test", "tarballs.test"], []), Registry(["apt.test", "near.test"], []))


def test_the_inventorys_list_is_taken_as_it_is():
    outside = FakeOutside(PYTHON_PAGES)
    assert pypi(outside, stated=["*.mirror.test"]) == Registry(["*.mirror.test"], [])
    assert outside.asked == []


def test_a_registry_that_is_down_keeps_the_hosts_it_named_before():
    registry = pypi(FakeOutside({}), previous=HostConfig(presets={"pypi": ALL_HOSTS}))
    assert registry.patterns == ALL_HOSTS
    assert "egress.presets.pypi" in registry.notes[0]


def test_a_former_mirrors_hosts_are_not_kept():
    assert pypi(FakeOutside({}), previous=HostConfig(presets={"pypi": ["old.test"]})).patterns == ["index.test"]


@pytest.mark.parametrize(
    "page",
    [b"", b'<a href="file:///six.whl">', b'<a href="https://*.test/six.whl">', b'<a href="//[/six.whl">', "six/../"],
)
def test_a_useless_answer_adds_no_host(page):
    registry = pypi(FakeOutside({INDEX + "six/": page}))
    assert registry.patterns == ["index.test"]
    assert registry.notes


def test_a_company_mirror_may_be_private():
    inside = {"index.test": "10.0.0.1", "files.test": "10.9.0.2"}
    assert pypi(FakeOutside(PYTHON_PAGES, inside)).private_hosts == ["files.test", "index.test"]
    opened = Network(private_destinations=["10.0.0.0/24"])
    assert pypi(FakeOutside(PYTHON_PAGES, inside, opened)).private_hosts == ["files.test"]


@pytest.mark.parametrize("addresses", [{"files.test": "10.0.0.2"}, {"index.test": "127.0.0.1"}])
def test_neither_a_public_registrys_links_nor_loopback_are_opened(addresses):
    assert pypi(FakeOutside(PYTHON_PAGES, addresses)).private_hosts == []


def test_the_config_has_built_in_stated_and_found_presets():
    settings = Settings(presets={"docs": ["docs.test"]})
    config = host_config(settings, 1 << 33, {"npm": Registry(["npm.test"], ["npm.test"])})
    assert config.presets == BUILT_IN | {"docs": ["docs.test"], "npm": ["npm.test"]}
    assert config.default_presets == ["npm", "pypi", "apt", "open-vsx"]
    assert (config.network.private_hosts, config.pool_bytes) == (["npm.test"], 1 << 33)


def test_built_in_presets_are_in_canonical_form():
    patterns = [pattern for preset in BUILT_IN.values() for pattern in preset]
    assert [str(parse_pattern(pattern)) for pattern in patterns] == patterns
