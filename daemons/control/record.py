"""The record as each caller may read it. The archive does the reading, and each reading is itself recorded."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from datetime import date

from appliance.audit.events import PLATFORM_CHAIN, AnyEvent
from appliance.audit.events.record import RecordExported, RecordRead
from appliance.audit.search import Page, parse_cursor
from appliance.audit.selection import as_written, parse_selection
from appliance.audit.traffic import Traffic
from appliance.errors import ApplianceError, Forbidden, NotFound, Unavailable
from appliance.names import parse_name
from appliance.wire import archive, audit
from appliance.wire.archive import ARCHIVE
from appliance.wire.calls import R
from appliance.wire.codec import Channel, Message
from daemons.control.context import Context
from daemons.control.directory import ANY_ORG
from daemons.control.identity.accounts import Caller

ANSWER_SECONDS = 20
KEPT_CONNECTIONS = 2

Chains = dict[str, str | None]
"""Each with its organisation's name."""


class Record:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._idle: deque[Channel] = deque(maxlen=KEPT_CONNECTIONS)

    def ask(self, verb: Message, expected: type[R]) -> R:
        """For what is answered at once. Connections are kept, since the archive starts a process for each."""
        # A kept one may have ended, and every such question can be asked twice.
        with suppress(IndexError, Unavailable):
            return self._ask_over(self._idle.pop(), verb, expected)
        return self._ask_over(ARCHIVE.connect(archive.QuickReply, ANSWER_SECONDS), verb, expected)

    def _ask_over(self, channel: Channel, verb: Message, expected: type[R]) -> R:
        try:
            reply = ARCHIVE.request(channel, verb)
        except ApplianceError:
            channel.connection.close()
            raise
        self._idle.append(channel)
        assert isinstance(reply, expected)
        return reply

    def chains(self, caller: Caller, org: str, chain: str | None = None) -> Chains:
        """To an operator, `-` is every chain: the platform's, and those of removed organisations too."""
        found: Chains
        if not caller.operator:
            assert caller.org
            found = {caller.org.id: caller.org.name}
            if chain and chain not in found:
                raise Forbidden("only an operator can read any chain but their organisation's")
        elif org == ANY_ORG:
            found = self.ask(archive.ListChains(), archive.ChainNames).chains
        else:
            found = self._of_organisation(parse_name(org, "organisation"))
        if chain and chain not in found:
            raise NotFound(
                f"there is no such chain as {chain[:80]!r} here; name {PLATFORM_CHAIN}, or an organisation's id"
            )
        return {chain: found[chain]} if chain else found

    def _of_organisation(self, name: str) -> Chains:
        present: Chains = {org.id: org.name for org in self._context.directory.orgs() if org.name == name}
        return present or self.ask(archive.ListChains(name), archive.ChainNames).chains

    def note_reading(self, caller: Caller, chains: Chains, what: str, **filters: str | None) -> None:
        """An operator's look over all chains is noted once, in the platform's."""
        asked = as_written(**filters)
        noted = chains if len(chains) == 1 else {PLATFORM_CHAIN: None}
        self._note(
            [RecordRead(chain=c, org=org, actor=caller.name, what=what, filter=asked) for c, org in noted.items()]
        )

    def note_export(self, caller: Caller, chains: Chains, format: str, **filters: str | None) -> None:
        asked = as_written(**filters)
        self._note(
            [
                RecordExported(chain=c, org=org, actor=caller.name, format=format, filter=asked)
                for c, org in chains.items()
            ]
        )

    def _note(self, events: Sequence[AnyEvent]) -> None:
        """A chain that cannot be written is when its readers need it most, so the event is then held for later."""
        try:
            self._context.journal.record(events)
        except Unavailable:
            with self._context.journal.change(events, waits=False):
                pass

    def sign(self, chains: Chains) -> None:
        unsigned = audit.ask(audit.Checkpoint(list(chains)), timeout=60)
        if problems := [unsigned[chain] for chain in chains if chain in unsigned]:
            raise Unavailable("; ".join(problems))

    def search(self, caller: Caller, chains: Chains, limit: int, cursor: str | None, **filters: str | None) -> Page:
        verb = archive.Search(list(chains), parse_selection(**filters), limit, parse_cursor(cursor) if cursor else None)
        self.note_reading(caller, chains, "search", **filters)
        return self.ask(verb, archive.Found).page

    def traffic(self, caller: Caller, chains: Chains, first: date, last: date, top: int) -> Traffic:
        self.note_reading(caller, chains, "egress totals")
        return self.ask(archive.SumTraffic(list(chains), first, last, top), archive.TrafficSums).traffic
