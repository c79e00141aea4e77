"""Each organisation's CA for package registries. Its key never leaves root, and it can vouch for no other host."""

import threading
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from ipaddress import ip_address, ip_network
from pathlib import Path

from cryptography import x509

from appliance.errors import Forbidden
from appliance.files import write_atomically
from appliance.names import checked_id
from appliance.packages.hosts import RegistryHosts
from appliance.policy.hosts import Host, is_address, parse_host
from daemons.hostd.authority import CA_LIFE, EVERY_NETWORK, certificate_of, issue, load_ca, make_ca


def constraints_for(patterns: Collection[str]) -> x509.NameConstraints:
    """A permitted name covers those below it too, so they are excluded again unless one is itself a registry."""
    names = sorted(each for each in patterns if not is_address(Host(each)))
    networks = [ip_network(each) for each in sorted(patterns) if is_address(Host(each))]

    def stands_alone(name: str) -> bool:
        related = (other.endswith(f".{name}") or (other[0] == "*" and name.endswith(other[1:])) for other in names)
        return name[0] != "*" and not any(related)

    # With no name listed, every name would be permitted.
    permitted: list[x509.GeneralName] = [x509.DNSName(name.removeprefix("*")) for name in names or ["invalid"]]
    excluded: list[x509.GeneralName] = [x509.DNSName(f".{name}") for name in names if stands_alone(name)]
    listed = {network.version for network in networks}
    excluded += [x509.IPAddress(network) for network in EVERY_NETWORK if network.version not in listed]
    return x509.NameConstraints([*permitted, *map(x509.IPAddress, networks)], excluded or None)


class RegistryAuthorities:
    def __init__(self, keys: Path, presets: Mapping[str, list[str]]) -> None:
        self._keys = keys
        self._hosts = RegistryHosts(presets)
        self._constraints = constraints_for(self._hosts.by_pattern)
        self._lock = threading.Lock()

    def _file(self, org_id: str) -> Path:
        return self._keys / f"packages-{checked_id(org_id)}.pem"

    def _stored(self, org_id: str) -> bytes:
        """When the hosts change it keeps its key and name, so a copy that a running program has loaded still serves."""
        file = self._file(org_id)
        with self._lock:
            key, ca = load_ca(file.read_bytes()) if file.exists() else (None, None)
            if (
                ca is None
                or ca.extensions.get_extension_for_class(x509.NameConstraints).value != self._constraints
                or ca.not_valid_after_utc < datetime.now(UTC) + CA_LIFE / 2
            ):
                write_atomically(file, make_ca(f"appliance packages for {org_id}", self._constraints, key))
            return file.read_bytes()

    def certificate(self, org_id: str) -> str:
        return certificate_of(self._stored(org_id))

    def leaf(self, org_id: str, written: str) -> bytes:
        host = parse_host(written)
        if not self._hosts.registries(host):
            raise Forbidden(f"{host} is not a package registry")
        name = x509.IPAddress(ip_address(host)) if is_address(host) else x509.DNSName(host)
        return issue(self._stored(org_id), "appliance package proxy", [name], with_ca=False)

    def remove(self, org_id: str) -> None:
        self._file(org_id).unlink(missing_ok=True)
