"""What follows a refusal: a request in the inbox, its grant, and an explanation for the developer."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from appliance.approvals import MOST_PENDING_PER_WORKSPACE
from appliance.errors import ApplianceError, Conflict, Invalid
from appliance.names import SYSTEM
from appliance.policy.egress import why_dropped
from appliance.policy.hosts import WEB_PORTS, Host, Pattern, parse_host, parse_pattern
from appliance.wire import hostd
from appliance.wire.policy import Answer, Refusal, Why
from daemons.control.context import Context
from daemons.control.directory import Actor, Org, Workspace
from daemons.control.inbox import Inbox, Request
from daemons.control.rules import Rules, Scope, events_for

KIND = "egress"
REMEMBERED_PER_WORKSPACE = 10

Reach = Literal["workspace", "member", "org"]


def _wanted(host: str, port: int | None) -> Pattern:
    """A lookup, HTTP and HTTPS are one request. Another port is one of its own, so a grant is what was shown."""
    return Pattern(host, None if port in WEB_PORTS else port)


class Refused(NamedTuple):
    time: float
    reason: str
    sequel: str = ""
    """What has come of it since."""
    request: str = ""
    """The id of the request for it, while that waits."""

    def __str__(self) -> str:
        line = f"{datetime.fromtimestamp(self.time, UTC):%Y-%m-%d %H:%M:%S} UTC  {self.reason}"
        mend = f" An admin grants it with: appliance approvals allow {self.request}" if self.request else ""
        return f"{line}\n  {self.sequel}{mend}" if self.sequel else line


class Refusals:
    def __init__(self, context: Context, inbox: Inbox, rules: Rules) -> None:
        self._context = context
        self._directory = context.directory
        self._inbox = inbox
        self._rules = rules
        self._recent: dict[str, dict[Pattern, tuple[float, str, bool]]] = {}

    def take_report(self) -> None:
        report = self._context.publisher.reports.get()
        workspace = self._directory.workspace_of(report.workspace_id)
        if workspace is None:
            self._recent.pop(report.workspace_id, None)
        elif isinstance(report, Why):
            self._context.publisher.send("egress", Answer(report.question, self.why(workspace, report.host)))
        else:
            self.refused(workspace, report)

    def refused(self, workspace: Workspace, refusal: Refusal) -> None:
        wanted = _wanted(refusal.host and parse_host(refusal.host), refusal.port)
        recent = self._recent.setdefault(workspace.id, {})
        recent.pop(wanted, None)
        recent[wanted] = (time.time(), refusal.reason, refusal.askable)
        if len(recent) > REMEMBERED_PER_WORKSPACE:
            del recent[next(iter(recent))]
        # Decided again, since a grant may have come between the refusal and its report.
        if refusal.askable and self._context.policies.decide(workspace, Host(wanted.host), refusal.port).askable:
            owner = self._directory.owner(workspace)
            asker = f"{workspace.name} ({owner.email})" if owner else workspace.name
            self._inbox.ask(workspace, KIND, str(wanted), f"workspace {asker} asks to reach {wanted}")

    def grant(self, actor: Actor, request: Request, reach: Reach, seconds: float | None, port: int | None) -> str:
        """Return the rule that was made."""
        self._inbox.check_may_decide(actor, request, "allowed")
        workspace, org = self._inbox.workspace(request), self._directory.org_of(request.org_id)
        assert isinstance(workspace, Workspace), "a computer is refused nothing, so it asks for no host"
        owner = self._directory.owner(workspace)
        if reach == "member" and owner is None:
            raise Invalid(f"{workspace.name} has no owner; grant it for the workspace or the organisation")
        scope = {"workspace": Scope(workspace=workspace), "member": Scope(member=owner), "org": Scope()}[reach]
        wanted = parse_pattern(request.subject)
        (rule,) = scope.rules("allow", [wanted._replace(port=port or wanted.port)], seconds)
        changes = self._rules.plan(org, [rule], scope)
        with self._inbox.deciding(actor, request, "allowed", str(rule), events_for(actor, org, changes)):
            self._rules.write(org, changes)
        self._context.take_effect()
        self.close_settled(org)
        return str(rule)

    def close_settled(self, org: Org) -> None:
        """Close the requests that a rule has since answered, one way or the other."""
        for request in (request for request in self._inbox.requests(org) if request.kind == KIND):
            host, port = parse_pattern(request.subject)
            decision = self._context.policies.decide(self._inbox.workspace(request), Host(host), port or WEB_PORTS[1])
            if decision.outcome != "observe" and not decision.askable:
                with suppress(Conflict):
                    self._inbox.close(Actor(SYSTEM), request, "closed", f"settled by: {decision.rule}")

    def why(self, workspace: Workspace, written: str | None) -> str:
        if not written:
            return "\n".join(map(str, self.latest(workspace))) or "This workspace has been refused nothing lately."
        try:
            asked = parse_pattern(written)
            host = parse_host(asked.host)
        except Invalid as error:
            return str(error)
        recent = dict(self._recent.get(workspace.id, {}))
        decision = self._context.policies.decide(workspace, host, asked.port or WEB_PORTS[1])
        lines = [f"{decision.outcome}: {decision.reason}", f"  Rule: {decision.rule}"]
        past = [str(self._entry(workspace, wanted, *recent[wanted])) for wanted in recent if wanted.host == host]
        return "\n".join(lines + past)

    def latest(self, workspace: Workspace) -> list[Refused]:
        """Oldest first."""
        recent = dict(self._recent.get(workspace.id, {}))
        for request in self._inbox.pending_of(workspace, KIND):
            recent.setdefault(parse_pattern(request.subject), (request.created, f"{request.subject} was refused", True))
        entries = [self._entry(workspace, wanted, *found) for wanted, found in recent.items()]
        with suppress(ApplianceError):
            asking = hostd.ListDrops(workspace.org_id, workspace.id)
            for drop in self._context.ask_hostd(asking, hostd.Drops, timeout=1, patience=0).latest:
                entries.append(Refused(drop.time, why_dropped(drop.protocol, drop.destination, drop.port)))
        return sorted(entries)

    def _entry(self, workspace: Workspace, wanted: Pattern, when: float, reason: str, askable: bool) -> Refused:
        refused = Refused(when, reason)
        if not askable:
            return refused
        request = self._inbox.standing(workspace, KIND, str(wanted))
        decision = self._context.policies.decide(workspace, Host(wanted.host), wanted.port or WEB_PORTS[1])
        if request and request.state == "pending":
            return refused._replace(sequel="A request is waiting.", request=request.id)
        if request and decision.askable:
            return refused._replace(sequel=f"The request for it was denied by {request.decided_by}.")
        if decision.outcome == "allow":
            ports = wanted.port or "80 and 443"
            return refused._replace(sequel=f"It is allowed now on port {ports}, by: {decision.rule}")
        if decision.askable and len(self._inbox.pending_of(workspace, KIND)) >= MOST_PENDING_PER_WORKSPACE:
            full = f"No request was made: this workspace already has {MOST_PENDING_PER_WORKSPACE} waiting."
            return refused._replace(sequel=full)
        return refused
