"""The record as each caller may read it. The archive does the reading, and each reading is itself recorded."""

import threading
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date

from appliance.audit.events import PLATFORM_CHAIN
from appliance.audit.events.record import FOLD_SECONDS, RecordExported, RecordRead
from appliance.audit.fetches import Found
from appliance.audit.search import Page, parse_cursor
from appliance.audit.selection import as_written, parse_selection
from appliance.audit.traffic import Traffic
from appliance.errors import ApplianceError, Forbidden, NotFound, Throttled, Unavailable
from appliance.names import parse_name
from appliance.packages.names import Selector
from appliance.wire import archive, audit
from appliance.wire.archive import ARCHIVE
from appliance.wire.calls import R
from appliance.wire.codec import Channel, Message
from daemons.control.context import Context
from daemons.control.directory import ANY_ORG
from daemons.control.identity.accounts import Caller

ANSWER_SECONDS = 20
MOST_AT_ONCE = 8
"""Readings of one kind, for each person."""
MOST_HELD = 1000
"""Readings of a chain that cannot be written. Every organisation's changes wait while held events are tried again."""
KEPT_CONNECTIONS = 2

Chains = dict[str, str | None]
"""Each with its organisation's name."""


def _kind(event: RecordRead | RecordExported) -> object:
    """Held readings are folded as written ones are, and exports never."""
    if isinstance(event, RecordExported):
        return object()
    return event.actor, event.what, event.filter, event.time.timestamp() // FOLD_SECONDS


class Record:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._under_way = Counter[tuple[str, str | None]]()
        self._held: dict[str, set[object]] = {}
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

    @contextmanager
    def _turn(self, caller: Caller) -> Iterator[None]:
        """For a wait in one of the threads that all requests share."""
        who = (caller.name, caller.member_id)
        with self._lock:
            if self._under_way[who] >= MOST_AT_ONCE:
                raise Throttled(f"you have {MOST_AT_ONCE} questions to the record under way; let one end first")
            self._under_way[who] += 1
        try:
            yield
        finally:
            with self._lock:
                self._under_way[who] -= 1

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
            caller,
            [RecordRead(chain=c, org=org, actor=caller.name, what=what, filter=asked) for c, org in noted.items()],
        )

    def note_export(self, caller: Caller, chains: Chains, format: str, **filters: str | None) -> None:
        asked = as_written(**filters)
        self._note(
            caller,
            [
                RecordExported(chain=c, org=org, actor=caller.name, format=format, filter=asked)
                for c, org in chains.items()
            ],
        )

    def _note(self, caller: Caller, events: Sequence[RecordRead | RecordExported]) -> None:
        """A chain that cannot be written is when its readers need it most, so the event is then held for later."""
        try:
            self._context.journal.record(events)
        except Unavailable:
            held = {event.chain: self._held.setdefault(event.chain, set()) for event in events}
            if not caller.operator and any(len(kinds) >= MOST_HELD for kinds in held.values()):
                raise
            new = [event for event in events if _kind(event) not in held[event.chain]]
            with self._context.journal.change(new, waits=False):
                pass
            for event in new:
                held[event.chain].add(_kind(event))
        else:
            for event in events:
                self._held.pop(event.chain, None)

    def sign(self, caller: Caller, chains: Chains) -> None:
        with self._turn(caller):
            unsigned = audit.ask(audit.Checkpoint(list(chains)), timeout=60)
        if problems := [unsigned[chain] for chain in chains if chain in unsigned]:
            raise Unavailable("; ".join(problems))

    def search(self, caller: Caller, chains: Chains, limit: int, cursor: str | None, **filters: str | None) -> Page:
        verb = archive.Search(list(chains), parse_selection(**filters), limit, parse_cursor(cursor) if cursor else None)
        with self._turn(caller):
            self.note_reading(caller, chains, "search", **filters)
            return self.ask(verb, archive.Found).page

    def traffic(self, caller: Caller, chains: Chains, first: date, last: date, top: int) -> Traffic:
        with self._turn(caller):
            self.note_reading(caller, chains, "egress totals")
            return self.ask(archive.SumTraffic(list(chains), first, last, top), archive.TrafficSums).traffic

    def fetches(self, caller: Caller, chains: Chains, wanted: Selector) -> Found:
        with self._turn(caller):
            self.note_reading(caller, chains, "packages", package=str(wanted))
            return self.ask(archive.ListFetches(list(chains), wanted), archive.FetchesFound).found
