"""Which hosts are package registries: those of their presets, whichever rule lets a workspace reach them."""

import re
from collections.abc import Mapping
from hashlib import sha256

from appliance.names import REGISTRIES, REGISTRY_CREDENTIAL_PREFIX
from appliance.policy.egress import patterns_over
from appliance.policy.hosts import Host, parse_pattern


class RegistryHosts:
    def __init__(self, presets: Mapping[str, list[str]]) -> None:
        self.by_pattern: dict[str, list[str]] = {}
        """A company's mirror often serves several from one host."""
        self._secure: set[tuple[str, int]] = set()
        for registry in REGISTRIES:
            for pattern in map(parse_pattern, presets.get(registry, [])):
                self.by_pattern.setdefault(pattern.host, []).append(registry)
                self._secure.add((pattern.host, pattern.port or 443))

    def registries(self, host: Host) -> frozenset[str]:
        return frozenset(name for pattern in patterns_over(host) for name in self.by_pattern.get(pattern, ()))

    def lists_port(self, host: Host, port: int) -> bool:
        """Another port may be another service, which has no claim to the registry's login."""
        return any((pattern, port) in self._secure for pattern in patterns_over(host))


def login_name(host: str) -> str:
    """The credential that holds a host's login. A name is too short for every host, and has no dots."""
    legible = re.sub(r"[^a-z0-9]+", "-", host)[:12].strip("-") or "host"
    return f"{REGISTRY_CREDENTIAL_PREFIX}{legible}-{sha256(host.encode()).hexdigest()[:10]}"
