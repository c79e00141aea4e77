"""An organisation's CA for package registries, as OpenSSL judges it."""

import subprocess
from ipaddress import ip_address

import pytest
from cryptography import x509

from appliance.errors import Forbidden
from daemons.hostd.authority import issue
from daemons.hostd.registry_authorities import RegistryAuthorities

ORG, OTHER = "org_" + "a" * 20, "org_" + "b" * 20
PRESETS = {
    "npm": ["npm.test", "10.0.0.5:4873"],
    "pypi": ["py.test", "files.py.test"],
    "apt": ["*.apt.test"],
    "x": ["x.test"],
}


def verifies(folder, ca, leaf):
    (folder / "ca.crt").write_text(ca)
    command = ["openssl", "verify", "-x509_strict", "-CAfile", folder / "ca.crt"]
    return subprocess.run(command, input=leaf, capture_output=True, check=False).returncode == 0


def test_it_vouches_for_the_registries_and_even_its_key_can_for_no_other_host(tmp_path):
    authorities = RegistryAuthorities(tmp_path, PRESETS)
    ca = authorities.certificate(ORG)
    for host in ("npm.test", "10.0.0.5", "py.test", "files.py.test", "a.apt.test"):
        assert verifies(tmp_path, ca, authorities.leaf(ORG, host)), host
    assert not verifies(tmp_path, ca, authorities.leaf(OTHER, "npm.test"))
    stored = (tmp_path / f"packages-{ORG}.pem").read_bytes()
    names = map(x509.DNSName, ["x.test", "github.com", "below.npm.test", "apt.test", "evilnpm.test"])
    for name in [*names, *(x509.IPAddress(ip_address(each)) for each in ("10.0.0.6", "::1"))]:
        assert not verifies(tmp_path, ca, issue(stored, "forged", [name])), name
        with pytest.raises(Forbidden):
            authorities.leaf(ORG, str(name.value))
    assert "PRIVATE" not in ca and stored.split(b"\n")[1] not in authorities.leaf(ORG, "npm.test")


def test_a_copy_that_a_workspace_has_loaded_outlasts_a_change_of_hosts(tmp_path):
    before = RegistryAuthorities(tmp_path, {"npm": ["npm.test"]}).certificate(ORG)
    later = RegistryAuthorities(tmp_path, {"npm": ["npm.test", "new.test"]})
    assert verifies(tmp_path, before, later.leaf(ORG, "npm.test"))
    assert not verifies(tmp_path, before, later.leaf(ORG, "new.test"))
    assert verifies(tmp_path, later.certificate(ORG), later.leaf(ORG, "new.test"))


def test_with_no_registry_it_vouches_for_nothing(tmp_path):
    ca = RegistryAuthorities(tmp_path, {}).certificate(ORG)
    stored = (tmp_path / f"packages-{ORG}.pem").read_bytes()
    assert not verifies(tmp_path, ca, issue(stored, "forged", [x509.DNSName("x.test")]))
