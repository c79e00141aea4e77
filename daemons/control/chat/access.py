"""Who may use a workspace's agent and its history. The chat daemon holds only what is decided here."""

import math
import socket
import time
from contextlib import suppress
from typing import Literal

from appliance.audit.events.agent import AgentHistory
from appliance.errors import ApplianceError, Forbidden, NotFound
from appliance.policy.roles import Need
from appliance.policy.settings import EVERYTHING, selected
from appliance.providers.clients import workspace_key
from appliance.wire import chat, hostd
from appliance.wire.codec import Channel, decoder_for
from daemons.common.process import peer_name
from daemons.control.context import Context
from daemons.control.directory import Workspace
from daemons.control.identity.accounts import ROOT, Caller

READERS = "chat.readers"
SAME_READING_SECONDS = 300
"""A page asks many times for what it shows. So long, that is one event."""
_SPOKEN = ("anthropic", "openai")
_RECHECK = decoder_for(chat.Recheck)


class Access:
    def __init__(self, context: Context) -> None:
        self._context, self._directory = context, context.directory
        self.ask = context.ask_chat
        self._readings: dict[object, float] = {}

    def seat_of(self, workspace: Workspace) -> chat.Seat:
        org, owner = self._directory.org_of(workspace.org_id), self._directory.owner(workspace)
        email = owner.email if owner else None
        return chat.Seat(hostd.Org(org.id, org.name), workspace.id, workspace.name, workspace.owner_id, email)

    def seat(self, org: str, name: str) -> chat.Seat:
        """By a workspace's name, or by its id, which still finds the history of one that has been removed."""
        if not name.startswith("ws_"):
            return self.seat_of(self._directory.workspace(org, name))
        for history in self.histories(org):
            if history.seat.workspace_id == name:
                return history.seat
        raise NotFound(f"there is no history of {name[:80]!r}; see `appliance chat list`")

    def histories(self, org: str) -> list[chat.History]:
        asked = (self.ask(chat.ListHistories(each.id), chat.Histories, 30) for each in self._directory.orgs(org))
        return [history for answer in asked for history in answer.histories]

    def workspace(self, seat: chat.Seat) -> Workspace | None:
        found = self._directory.workspace_of(seat.workspace_id)
        return found if found and found.state not in ("removing", "removed") else None

    @staticmethod
    def owns(caller: Caller, seat: chat.Seat) -> bool:
        return caller.operator if seat.owner_id is None else seat.owner_id == caller.member_id

    def readers(self, seat: chat.Seat) -> list[str]:
        """The roles that may read it, besides its owner."""
        org = self._directory.org_of(seat.org.id)
        value = self._context.policies.layers(org, seat.owner_id).effective(READERS).value
        return ["admin", "auditor"] if value == EVERYTHING else selected(value)

    def require(self, caller: Caller, seat: chat.Seat, use: chat.Use) -> None:
        if not (caller.belongs_to(seat.org.id) and any(org.id == seat.org.id for org in self._directory.orgs())):
            raise NotFound("there is no such workspace")
        present, standing = self.workspace(seat), caller.standing
        if use == "work" and not present:
            raise NotFound(f"{seat.workspace} has been removed; its history can still be read, exported and deleted")
        if caller.account is None:
            return
        if self.owns(caller, seat):
            # Whatever their role is by now, a person can read what is theirs.
            if use != "read" or standing.kind == "token":
                standing.require(Need.WORK, changes=True)
            return
        if use == "work":
            raise Forbidden(f"only the owner of {seat.workspace} can use its agent")
        standing.require(Need.AUDIT if use == "read" else Need.ADMINISTER, changes=use != "read")
        # Or nobody could free the space of a member who has left.
        if ("admin" if caller.operator else caller.role) not in self.readers(seat) and (present or use == "read"):
            raise Forbidden(
                f"the chats of {seat.workspace} are private to its owner; {READERS} says who else may see them"
            )

    def may(self, caller: Caller, seat: chat.Seat, use: chat.Use) -> bool:
        with suppress(Forbidden, NotFound):
            self.require(caller, seat, use)
            return True
        return False

    def record(
        self, caller: Caller, seat: chat.Seat, action: Literal["read", "export", "delete"], thread: str | None
    ) -> None:
        """Before it is done."""
        now, reading = time.monotonic(), (caller.session and caller.session.id, seat.workspace_id, thread)
        if action == "read" and (self.owns(caller, seat) or self._readings.get(reading, 0) > now):
            return
        event = AgentHistory(
            **self._directory.org_of(seat.org.id).by(caller.name),
            workspace=seat.workspace,
            workspace_id=seat.workspace_id,
            action=action,
            member=seat.owner,
            thread=thread and thread[:80],
        )
        self._context.journal.record([event])
        if action == "read":
            current = {key: until for key, until in self._readings.items() if until > now}
            self._readings = current | {reading: now + SAME_READING_SECONDS}

    def terms(self, ticket: chat.Ticket) -> chat.Terms:
        context, seat = self._context, ticket.seat
        caller = context.accounts.by_session(ticket.session_id) if ticket.session_id else ROOT
        self.require(caller, seat, ticket.use)
        expires = caller.session.expires if caller.session else math.inf
        if ticket.use != "work":
            return chat.Terms(caller.name, expires)
        workspace = self.workspace(seat)
        random = context.store.value("SELECT random FROM model_keys WHERE workspace_id = ?", seat.workspace_id)
        running = workspace is not None and workspace.state == "running"
        return chat.Terms(caller.name, expires, running, self.loosest(seat), workspace_key(random or ""))

    def loosest(self, seat: chat.Seat) -> Literal["ask", "full_access"]:
        layers = self._context.policies.layers(self._directory.org_of(seat.org.id), seat.owner_id)
        return "ask" if layers.trait("loosest_posture") == "ask" else "full_access"

    def offers(self, workspace: Workspace) -> list[chat.Offer]:
        context, org = self._context, self._directory.org_of(workspace.org_id)
        stored = context.ask_hostd(hostd.ListCredentials(org.id), hostd.Credentials).updated
        providers = [*(name for name in _SPOKEN if name in stored), *context.models.endpoints(org)]
        allowed = context.models.layers(org, self._directory.owner(workspace), workspace).effective("model.allow").value
        patterns = [each.split("/", 1) for each in (["*/*"] if allowed == EVERYTHING else selected(allowed))]
        every = (
            chat.Offer(provider, [model for whose, model in patterns if whose in ("*", provider)])
            for provider in providers
        )
        return [offer for offer in every if offer.models]

    def serve(self, connection: socket.socket) -> None:
        with Channel(connection, _RECHECK) as channel, suppress(OSError):
            if peer_name(connection) == "chat":
                channel.send(chat.Rechecked(list(map(self._verdict, channel.receive().tickets))))

    def _verdict(self, ticket: chat.Ticket) -> chat.Terms | str:
        try:
            return self.terms(ticket)
        except ApplianceError as error:
            return str(error)
