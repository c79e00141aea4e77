import string
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.install.host.addresses import hosts_only, web_address, why_not_shareable
from appliance.install.host.clients import host_clients

PIP_CONF = """\
[global]
index_url = https://user:TOKEN@pip.test/simple/
extra-index-url =
    http://TOKEN@plain.test:8080/simple?key=TOKEN
    file:///srv/wheels
find-links = /opt/wheels
proxy = http://user:TOKEN@proxy.test:3128
"""
NPMRC = """\
; registry=https://old.test/
registry = "https://user:TOKEN@npm.test/repository/"
@acme:registry=https://scoped.test/
//npm.test/:_authToken=TOKEN
_auth=TOKEN
"""


def test_addresses_are_carried_and_nothing_else(machine):
    clients = host_clients(machine({"etc/pip.conf": PIP_CONF, "root/.npmrc": NPMRC}), {}, {})
    assert clients.pip_conf() == (
        "[global]\nindex-url = https://pip.test/simple\nextra-index-url = http://plain.test:8080/simple\n"
        "trusted-host = plain.test:8080\nbreak-system-packages = true\n"
    )
    assert clients.npmrc() == "registry=https://npm.test/repository/\n@acme:registry=https://scoped.test/\n"
    assert clients.notes == []


def test_the_inventory_outranks_the_environment_which_outranks_files(machine):
    root = machine({"etc/pip.conf": PIP_CONF, "root/.npmrc": NPMRC})
    environment = {"PIP_INDEX_URL": "https://env.test", "npm_config_registry": "https://env.test"}
    clients = host_clients(root, environment, {"npm": "https://stated.test"})
    assert (clients.pip["index-url"], clients.npm) == (["https://env.test"], {"registry": ["https://stated.test"]})


@pytest.mark.parametrize(
    "url",
    [
        "https://npm.test/k3Jx9QpLm2Zr8TbV/acme/",
        "https://npm.test/kTJxwQpLmnZrqTbV/acme/",
        "https://npm.test/1b4e28ba-2fa1-11d2-883f-0016d3cca427/",
        "https://npm.test/${NPM_TOKEN}/",
        "https://user:12/34@npm.test/",
        "http://127.0.0.1:4873/",
    ],
)
def test_an_address_that_may_be_secret_or_is_unreachable_is_left_out_with_a_note(machine, url):
    clients = host_clients(machine({"root/.npmrc": f"registry={url}"}), {}, {})
    assert clients.npmrc() == ""
    assert "mirrors.npm" in clients.notes[0]


@pytest.mark.parametrize(
    "path", ["artifactory/api/pypi/pypi-remote/simple", "root/pypi/+simple", "EngineeringPlatform"]
)
def test_ordinary_paths_are_not_taken_for_tokens(path):
    assert why_not_shareable(web_address(f"https://mirror.test/{path}/")) is None


def test_a_broken_pip_configuration_is_named_and_not_quoted(machine):
    with pytest.raises(OSError, match=r"pip\.conf is not a valid") as error:
        host_clients(machine({"etc/pip.conf": "index-url = https://TOKEN@pip.test"}), {}, {})
    assert "TOKEN" not in str(error.value)


@given(st.text(string.printable, max_size=6), st.text(string.printable, max_size=6), st.booleans())
def test_no_password_survives_however_it_is_written(before, after, escaped):
    password = f"{before}SECRET{after}"
    url = f"https://user:{quote(password, safe='') if escaped else password}@mirror.test/simple"
    assert "secret" not in (web_address(url) or "").lower()
    if escaped:
        assert web_address(url) == "https://mirror.test/simple"
        assert hosts_only(f"cannot fetch {url} today") == "cannot fetch https://mirror.test today"
