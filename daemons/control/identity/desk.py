"""Answering the front door."""

import socket
from contextlib import suppress
from urllib.parse import urlsplit

from appliance.audit.events import EgressRefused
from appliance.errors import ApplianceError, Invalid
from appliance.policy.hosts import WEB_PORTS, authority, parse_host
from appliance.wire import door
from appliance.wire.calls import Done, Failed
from appliance.wire.codec import Channel, Message, decoder_for
from appliance.wire.policy import Refusal
from daemons.common.process import peer_name
from daemons.control import editor
from daemons.control.computers.admitting import Admitting
from daemons.control.computers.reports import ReportDesk
from daemons.control.context import Context
from daemons.control.identity.entrances import Entrances
from daemons.control.refusals import Refusals

_VERBS = decoder_for(door.Verb)
_DEFAULT_PORTS = {"http": WEB_PORTS[0], "ws": WEB_PORTS[0], "https": WEB_PORTS[1], "wss": WEB_PORTS[1]}


class Desk:
    def __init__(self, context: Context, entrances: Entrances, refusals: Refusals, computers: Admitting) -> None:
        self._context = context
        self._entrances = entrances
        self._refusals = refusals
        self._computers = computers
        self._reports = ReportDesk(context, computers)

    def serve(self, connection: socket.socket) -> None:
        with Channel(connection, _VERBS) as channel, suppress(OSError):
            if peer_name(connection) == "frontdoor":
                channel.send(self.answer(channel.receive()))

    def answer(self, verb: door.Verb) -> Message:
        try:
            match verb:
                case door.Admit(secret, label):
                    return self._entrances.admit(secret, label)
                case door.Redeem(code, nonce, label):
                    return self._entrances.redeem(code, nonce, label)
                case door.Recheck(tickets):
                    return door.Rechecked(list(map(self._verdict, tickets)))
                case door.StartEditor(ticket, console):
                    admission = self._entrances.admission(ticket)
                    self._entrances.wake(ticket)
                    editor.start(ticket.workspace_id, admission.actor, admission.file_transfer, console)
                    return Done()
                case door.Reported(ticket, batch):
                    return door.Receipted(self._reports.take(ticket, batch))
                case door.Blocked(ticket, url):
                    self._blocked(ticket, url)
                    return Done()
        except ApplianceError as error:
            return Failed(error.status, str(error))

    def _verdict(self, ticket: door.Ticket) -> door.Admission | str:
        try:
            return (self._computers if ticket.purpose == "computer" else self._entrances).admission(ticket)
        except ApplianceError as error:
            return str(error)

    def _blocked(self, ticket: door.Ticket, url: str) -> None:
        """The report is the page's own word, so it does no more than the workspace's own attempt would."""
        self._entrances.admission(ticket)
        context, workspace = self._context, self._entrances.workspace(ticket.workspace_id)
        try:
            parts = urlsplit(url)
            host, port = parse_host(parts.hostname or ""), parts.port or _DEFAULT_PORTS[parts.scheme]
        except (ValueError, KeyError):
            raise Invalid("that is no web address") from None
        decision = context.policies.decide(workspace, host, port)
        reason = decision.reason
        if decision.outcome != "deny":
            reason = f"{authority(host, port)} needs HTTPS and a rule of its own, or else a reload of the page"
        reason = f"a browser blocked a page of the {ticket.purpose}: {reason}"
        owner = context.directory.owner(workspace)
        about = context.directory.about(workspace, owner.email if owner else "operator")
        context.journal.note(
            EgressRefused(**about, outcome="deny", reason=reason, host=host, port=port, rule=decision.rule)
        )
        self._refusals.refused(workspace, Refusal(workspace.id, host, port, reason, decision.askable))
