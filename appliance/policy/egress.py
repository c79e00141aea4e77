"""Which hosts a workspace may reach. The DNS filter, the proxy, `explain` and `rehearse` all ask here."""

from datetime import UTC, datetime
from functools import cached_property
from typing import Literal

import msgspec

from appliance.addresses import ANY_PORT_ADDRESS, GATEWAY
from appliance.policy import destinations
from appliance.policy.hosts import WEB_PORTS, Host, authority, is_address

Effect = Literal["allow", "deny"]
INVENTORY = "the operator's inventory"
PRESET = "preset "

_GIT_BROKER = "the git broker, which plain `git` and `gh` use by themselves"
_MODEL_BROKER = "the model broker, which holds the organisation's provider key"
BROKER_ONLY = {
    "github.com": _GIT_BROKER,
    "*.github.com": _GIT_BROKER,
    "api.anthropic.com": _MODEL_BROKER,
    "api.openai.com": _MODEL_BROKER,
    "*.api.openai.com": _MODEL_BROKER,
    "generativelanguage.googleapis.com": _MODEL_BROKER,
}


class Rule(msgspec.Struct, frozen=True, array_like=True, dict=True):
    host: str
    port: int | None
    """With no port, an allow covers 80 and 443, and a deny covers every port."""
    effect: Effect
    origin: str
    """Who states it, in words: `preset pypi`, `the organisation`, `member dev@example.com`."""
    scope: str = ""
    """The id of the member or workspace that it is for; empty for the whole organisation."""
    expires: float | None = None

    def __str__(self) -> str:
        return self.text

    @cached_property
    def text(self) -> str:
        until = f", until {datetime.fromtimestamp(self.expires, UTC):%Y-%m-%d %H:%M:%S} UTC" if self.expires else ""
        return f"{self.effect} {authority(self.host, self.port)} ({self.origin}{until})"

    def covers(self, port: int | None) -> bool:
        """A lookup has no port: any allow lets it through, and only a deny of every port stops it."""
        if self.effect == "deny":
            return self.port is None or self.port == port
        return port is None or port == self.port or (self.port is None and port in WEB_PORTS)


class RuleSet(msgspec.Struct, frozen=True):
    rules: list[Rule]
    service_addresses: dict[str, str] = {}
    """The address of each pattern that is allowed on a port other than 80 and 443."""
    private_destinations: list[str] = []
    git_hosts: list[str] = []
    """Those beside GitHub that the git broker serves."""
    registries: dict[str, list[str]] = {}
    """The package registries that each pattern's hosts serve."""


class Subject(msgspec.Struct, frozen=True, kw_only=True):
    """Whom a decision is about."""

    workspace_id: str = ""
    workspace: str = ""
    member_id: str = ""
    actor: str = ""
    mode: str = "deny"
    computer: bool = False
    """A member's own computer stands in the workspace's place."""
    tunnelled: tuple[str, ...] = ()
    """The package registries for which decryption is off."""


class Decision(msgspec.Struct, frozen=True, gc=False):
    outcome: Literal["allow", "observe", "deny"]
    reason: str
    rule: str
    expires: float | None = None
    askable: bool = False
    """Whether an admin's grant would change a refusal."""
    to_packages: bool = False
    """Whether the package proxy serves it. That follows from the host alone, whichever rule and port let it through."""


def patterns_over(host: str) -> list[str]:
    """Every pattern that could match, the most specific first."""
    found = [host]
    while host := host.partition(".")[2]:
        found.append("*." + host)
    return found


class EgressPolicy:
    """An organisation's rules, indexed so that a decision's cost depends on the name and not on their number."""

    def __init__(self, rule_set: RuleSet) -> None:
        self._destinations = destinations.Destinations(rule_set.private_destinations)
        self._addresses = rule_set.service_addresses
        self._registries = rule_set.registries
        self._brokered = BROKER_ONLY | {
            each: _GIT_BROKER for host in rule_set.git_hosts for each in (host, f"*.{host}")
        }
        self.service_hosts = {
            address: Host(host) for host, address in self._addresses.items() if address != ANY_PORT_ADDRESS
        }
        self._rules: dict[str, dict[str, list[Rule]]] = {}
        for rule in rule_set.rules:
            self._rules.setdefault(rule.host, {}).setdefault(rule.scope, []).append(rule)

    def address_for(self, subject: Subject, host: Host) -> str:
        """What a lookup that is let through answers."""
        if self._addresses:
            for pattern in patterns_over(host):
                if pattern in self._addresses:
                    return self._addresses[pattern]
        return ANY_PORT_ADDRESS if subject.mode == "observe" else GATEWAY

    def decide(self, subject: Subject, host: Host, port: int | None, now: float) -> Decision:
        """Decide a connection, or with no port a lookup."""
        if is_address(host) and (objection := self._destinations.objection(host, host, ())):
            return Decision("deny", objection, destinations.RULE)
        allowing: Rule | None = None
        listed_elsewhere = to_packages = False
        for pattern in patterns_over(host):
            if pattern in self._brokered:
                reason = f"{host} is reached only through {self._brokered[pattern]}"
                return Decision("deny", reason, f"broker only: {pattern}")
            if pattern in self._registries and not subject.computer:
                to_packages |= any(name not in subject.tunnelled for name in self._registries[pattern])
            by_scope = self._rules.get(pattern)
            if by_scope is None:
                continue
            for scope in ("", subject.member_id, subject.workspace_id):
                for rule in by_scope.get(scope, ()):
                    if rule.expires is not None and rule.expires <= now:
                        continue
                    if not rule.covers(port):
                        listed_elsewhere |= rule.effect == "allow"
                    elif rule.effect == "deny":
                        reason = f"{authority(host, port)} is blocked by {rule.origin}"
                        return Decision("deny", reason, rule.text, rule.expires)
                    elif allowing is None or _outlasts(rule, allowing):
                        allowing = rule
        shown = authority(host, port)
        if allowing:
            reason = f"{shown} is on the allowlist" + ", and is served by the package proxy" * to_packages
            return Decision("allow", reason, allowing.text, allowing.expires, to_packages=to_packages)
        unlisted = (
            f"{host} is allowed, but not on port {port}" if listed_elsewhere else f"{shown} is not on the allowlist"
        )
        if subject.mode == "observe":
            reason = f"{unlisted}; deny mode would refuse it"
            return Decision("observe", reason, "egress.mode observe", to_packages=to_packages)
        return Decision("deny", f"{unlisted}; an admin can allow it", "egress.mode deny", askable=True)


def _outlasts(rule: Rule, other: Rule) -> bool:
    return other.expires is not None and (rule.expires is None or rule.expires > other.expires)


def why_dropped(protocol: str, destination: str, port: int | None) -> str:
    """The firewall's refusal in words. It sees only addresses, and a host's name has led to the gateway's."""
    if protocol != "tcp":
        return f"{protocol} to {authority(destination, port)} is refused: only TCP leaves a workspace"
    if destination == GATEWAY:
        return f"a connection to port {port} is refused: a port other than 80 and 443 needs a rule like HOST:{port}"
    return f"a connection straight to {authority(destination, port)} is refused: only named hosts can be reached"
