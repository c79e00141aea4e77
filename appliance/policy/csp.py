"""Egress policy, as far as a browser can enforce it on the pages that a workspace serves."""

import re
from collections.abc import Iterable

from appliance.door.origins import REPORT_PATH
from appliance.policy.egress import BROKER_ONLY, PRESET, EgressPolicy, Rule, Subject, patterns_over
from appliance.policy.hosts import WEB_PORTS, Host, authority

MOST_SOURCE_BYTES = 12_000
"""Browsers and proxies limit a header's size. Hosts beyond this are left out, and so blocked."""
_EXPRESSIBLE = re.compile(r"(\*\.)?[a-z0-9-]+(\.[a-z0-9-]+)*")
_WEBVIEW_FILES = "https://*.vscode-resource.vscode-cdn.net"
"""Where VS Code's webviews ask for the workspace's files. Its service worker answers, and no request leaves."""


def for_editor(csp: str) -> str:
    return csp.replace("default-src ", f"default-src {_WEBVIEW_FILES} ", 1)


def content_security_policy(
    rules: Iterable[Rule], policy: EgressPolicy, subject: Subject, brokered: Iterable[str], now: float
) -> str:
    """It ends with its `report-uri`."""
    if subject.mode == "observe":
        # One that blocks nothing: with none at all, a page from the browser's cache would keep its last.
        return f"report-uri {REPORT_PATH}"
    scopes = ("", subject.member_id, subject.workspace_id)
    own = [rule for rule in rules if rule.scope in scopes and (rule.expires is None or rule.expires > now)]
    # A CSP has no exceptions, so a wildcard with a blocked host below it cannot be listed.
    blocked = [*(rule.host for rule in own if rule.effect == "deny"), *BROKER_ONLY, *brokered]
    holed = {pattern for host in blocked for pattern in patterns_over(host)[1:]}
    allowing = [rule for rule in own if rule.effect == "allow" and rule.host not in holed]
    sources: dict[str, None] = {}
    room = MOST_SOURCE_BYTES
    for rule in sorted(allowing, key=lambda rule: (not rule.scope, rule.origin.startswith(PRESET))):
        port = rule.port or WEB_PORTS[1]
        if _EXPRESSIBLE.fullmatch(rule.host):
            place = authority(rule.host, None if port == WEB_PORTS[1] else port)
            if (room := room - 2 * len(place) - 16) < 0:
                break
            if policy.decide(subject, Host(rule.host.replace("*", "(any)")), port, now).outcome == "allow":
                sources[f" https://{place} wss://{place}"] = None
    hosts = "".join(sources)
    forms = "".join(source.partition(" wss:")[0] for source in sources)
    return (
        f"default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:{hosts}; form-action 'self'{forms}; "
        f"report-uri {REPORT_PATH}"
    )
