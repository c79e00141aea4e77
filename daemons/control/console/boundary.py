"""The boundary map: the nine layers, each as it stands now for one organisation."""

from contextlib import suppress
from typing import Literal, NamedTuple

from fastapi import APIRouter, Response

from appliance.errors import ApplianceError
from appliance.policy.git import CHECKS
from appliance.wire import audit
from daemons.control.api import approvals, models, policy, repos, workspaces
from daemons.control.api.common import OrgName, SignedIn
from daemons.control.console import custody
from daemons.control.console.pages import Page
from daemons.control.console.wording import counted
from daemons.control.directory import Org
from daemons.control.identity.accounts import Caller
from daemons.control.services import Services

router = APIRouter(include_in_schema=False)


class Layer(NamedTuple):
    tone: Literal["good", "warn", "bad", "idle"]
    state: str
    facts: list[str]


@router.get("/orgs/{org}/boundary")
def boundary(page: Page, caller: SignedIn, org: OrgName, credential: str = "") -> Response:
    found = policy.show_policy(page.app, caller, org)
    known = custody.credentials(token_in_workspace=found.traits["github_token"] != "never")
    layers = _layers(page.app, caller, page.app.context.directory.org(org), found)
    return page.show("boundary", org, layers=layers, credentials=known, key=credential, picked=known.get(credential))


def _layers(app: Services, caller: Caller, org: Org, stated: policy.PolicyView) -> dict[str, Layer]:
    values = {key: each.value for key, each in stated.settings.items()}
    on = {key: "on" if value == "true" else "off" for key, value in values.items()}
    down = {name for name, trouble in app.context.publisher.health().items() if trouble}
    network, keyed = None, None
    with suppress(ApplianceError):
        network = org.id in app.context.survey(patience=0).networks
        keyed = [each.name for each in models.list_providers(app, caller, org.name) if each.has_key]

    def unless_down(layer: Layer, *daemons: str) -> Layer:
        lost = " and ".join(sorted(down.intersection(daemons)))
        return layer._replace(tone="bad", state=f"{lost} down: refusing") if lost else layer

    def by_network(state: str, *facts: str) -> Layer:
        if network:
            return Layer("good", state, list(facts))
        return Layer("bad", "Unknown: hostd is down" if network is None else "Not up yet", list(facts))

    states = [each.state for each in workspaces.list_workspaces(app, caller, org.name)]
    rules = [rule.effect for rule in policy.list_rules(app, caller, org.name)]
    granted = len({each.repository for each in repos.list_grants(app, caller, org.name)})
    waiting, denying = len(approvals.visible_requests(app, caller, org.name)), values["egress.mode"] == "deny"
    door = ["Authenticates every request", f"File transfer is {on['file_transfer']}, attach is {on['attach.enabled']}"]
    if on["computers.enabled"] == "on":
        door.append("Members' computers are on, and their egress is only observed")
    inside = [
        f"Unprivileged containers, {'with' if stated.traits['sudo'] == 'yes' else 'without'} sudo",
        "No credential inside" if stated.traits["github_token"] == "never" else "A read-only GitHub token inside",
    ]
    firewall = by_network("Dropping by default", "IPv4, IPv6 and forged sources", "Read back every minute")
    if privileged := values["docker"] == "privileged":
        inside = ["Docker is privileged", "Nothing is promised of credentials"]
        firewall = firewall._replace(tone="warn", state="Not promised: Docker is privileged") if network else firewall
    egress = [f"{counted(rules.count('allow'), 'rule')} allow, {rules.count('deny'):,} block", "DNS forwards nothing"]
    brokers = [
        f"Git: {granted:,} {'repository' if granted == 1 else 'repositories'} granted",
        f"Models: {'unknown' if keyed is None else ', '.join(keyed) or 'no key yet'}",
    ]
    return {
        "door": Layer("good", "TLS by a front end" if app.context.config.door.front_end else "TLS", door),
        "workspace": Layer(
            "warn" if privileged or {"failed", "paused"} & set(states) else "good" if "running" in states else "idle",
            f"{states.count('running'):,} of {len(states):,} running" if states else "None yet",
            inside,
        ),
        "network": by_network("No route out", "A namespace of its own, with no uplink"),
        "firewall": firewall,
        "egress": unless_down(
            Layer("good" if denying else "warn", "Denying unlisted" if denying else "Only observing", egress),
            "dns",
            "egress",
            "packages",
        ),
        "brokers": unless_down(Layer("good", "Serving", brokers), "git", "model"),
        "approvals": Layer(
            "warn" if waiting else "good",
            f"{waiting:,} waiting" if waiting else "Nothing waiting",
            [f"The profile is {values['profile']}", "Nobody approves their own request"],
        ),
        "gate": unless_down(_gate(values, stated.traits["push"]), "git"),
        "audit": _record(org),
    }


def _gate(values: dict[str, str], push: str) -> Layer:
    if values["gate.enabled"] != "true":
        return Layer("idle", "Off", ["Pushes are checked against grants only"])
    by_action = {
        verb: [check for check in CHECKS if values[f"gate.{check}"] == action]
        for action, verb in (("block", "Blocks"), ("hold", "Holds"))
    }
    facts = [f"{verb}: {', '.join(checks)}" for verb, checks in by_action.items() if checks]
    return Layer("good", "On" if push == "gate, if on" else "On, then a second person", facts)


def _record(org: Org) -> Layer:
    facts = ["A hash chain of this organisation's own", "What cannot be recorded is refused"]
    try:
        damaged = audit.ask(audit.Append([]), patience=0, timeout=3)
    except ApplianceError:
        return Layer("bad", "Down: refusing", facts)
    return Layer("bad", "Cannot be written", facts) if org.id in damaged else Layer("good", "Recording", facts)
