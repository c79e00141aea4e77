import subprocess
import sys
import zipfile
from dataclasses import replace
from io import BytesIO

import pytest

from appliance.install.distribution import running_distribution
from appliance.install.playbook import ansible_inventory


@pytest.fixture(scope="module")
def distribution():
    return running_distribution()


@pytest.fixture(scope="module")
def unpacked(distribution, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site-packages")
    zipfile.ZipFile(BytesIO(distribution.wheel())).extractall(folder)
    return folder


def python_with(folder, code, *options):
    command = [sys.executable, "-I", *options, "-c", f"import sys; sys.path.insert(0, {str(folder)!r}); {code}"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def test_the_wheel_ships_what_an_install_needs(distribution):
    shipped = {name.removeprefix("appliance/install/data/") for name in distribution.files}
    assert shipped >= {"roles/site.yml", "units/appliance.service", "images/default/packages.txt", "requirements.txt"}


def test_an_installed_copy_names_the_same_release(distribution, unpacked):
    code = "from appliance.install.distribution import *; print(running_distribution().release)"
    assert python_with(unpacked, code) == distribution.release


def test_other_code_is_another_release(distribution):
    edited = replace(distribution, files=distribution.files | {"appliance/paths.py": b""})
    assert edited.release != distribution.release


def test_what_runs_before_a_release_needs_only_the_standard_library(unpacked):
    code = "import appliance.install.host.main, appliance.install.bootstrap; print('imported')"
    assert python_with(unpacked, code, "-S") == "imported"


@pytest.mark.parametrize("name", ["requirements.txt", "requirements-installer.txt"])
def test_every_pin_is_hashed_and_names_no_address(distribution, name):
    pins = distribution.files[f"appliance/install/data/{name}"].decode().replace("\\\n", "").splitlines()
    assert pins
    assert [pin for pin in pins if "==" not in pin or "--hash=sha256:" not in pin or "/" in pin] == []


def test_only_a_bare_localhost_is_installed_without_ssh():
    hosts = ansible_inventory(["localhost", "ops@localhost:2222", "[2001:db8::1]"])["all"]["hosts"].values()
    assert [{name: value for name, value in host.items() if name != "appliance_host"} for host in hosts] == [
        {"ansible_connection": "local"},
        {"ansible_host": "localhost", "ansible_user": "ops", "ansible_port": 2222},
        {"ansible_host": "2001:db8::1"},
    ]
