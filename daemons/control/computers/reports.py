"""Taking a computer's reports into the record, once each. They are its own word, and may be anything."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any

import msgspec

from appliance.audit.events import AnyEvent
from appliance.audit.events.computer import EgressReported, ReportsMissing
from appliance.errors import Invalid, Throttled
from appliance.policy.egress import Decision, Subject
from appliance.policy.hosts import parse_host
from appliance.rates import Allowance
from appliance.wire.computer import Passage, Profile, Receipt, Reports
from appliance.wire.door import Ticket
from daemons.control.computers.admitting import Admitting
from daemons.control.context import Context
from daemons.control.directory import Computer, Member, Org

BURST_REPORTS = 20_000
REPORTS_PER_SECOND = 10
"""More wait on the computer, as all do while the record is out of reach."""
MOST_HELD_EVENTS = 5000
HEARSAY = "reported by the computer, not seen by the host"
_decode = msgspec.json.Decoder(Reports).decode


def gap(about: dict[str, Any], why: str, missing: int | None = None) -> ReportsMissing:
    return ReportsMissing(**about, outcome="error", reason=f"{HEARSAY}: {why}", missing=missing)


class ReportDesk:
    def __init__(self, context: Context, admitting: Admitting) -> None:
        self._context = context
        self._admitting = admitting
        self._allowances: dict[str, Allowance] = {}

    def take(self, ticket: Ticket, encoded: bytes) -> Receipt:
        try:
            batch = _decode(encoded)
        except (ValueError, RecursionError):
            raise Invalid(
                "the computer's reports cannot be read; install the client that the appliance serves"
            ) from None
        context = self._context
        # The events and the count that says they have come are stored together, or not at all.
        with context.store.transaction():
            self._admitting.admission(ticket)
            computer, owner = self._admitting.known(ticket.workspace_id)
            org = context.directory.org_of(computer.org_id)
            # By member, or enrolling afresh would earn a new burst.
            allowance = self._allowances.setdefault(
                owner.id, Allowance(BURST_REPORTS, REPORTS_PER_SECOND, time.monotonic())
            )
            if not allowance.take(time.monotonic()):
                raise Throttled("this member's computers report too often")
            has_room = context.journal.held() < MOST_HELD_EVENTS
            steps = self._steps(org, computer, owner, batch) if has_room else ()
            taken = list(takewhile(lambda _: allowance.take(time.monotonic()), steps))
            spool, last = (
                (batch.spool, taken[-1][0]) if taken else (computer.spool or batch.spool, computer.last_report)
            )
            with context.journal.change([event for _, event in taken], waits=False):
                context.store.execute(
                    "UPDATE computers SET last_contact = ?, system = ?, version = ?, spool = ?, last_report = ? "
                    "WHERE id = ?",
                    *(time.time(), batch.system, batch.version, spool, last, computer.id),
                )
            return Receipt(spool, last, self.profile(org, owner))

    def profile(self, org: Org, owner: Member) -> Profile:
        return Profile(org.name, owner.email, owner.name, *self._context.git.hosts(org))

    def _steps(self, org: Org, computer: Computer, owner: Member, batch: Reports) -> Iterator[tuple[int, AnyEvent]]:
        """Each event that is due, with the number of the last report that it accounts for."""
        about, last = self._context.directory.about(computer, owner.email), computer.last_report
        if computer.spool not in ("", batch.spool):
            last = 0
            yield last, gap(about, "its spool was lost or put back, with whatever was waiting in it")
        if batch.first > last + 1:
            missing, last = batch.first - last - 1, batch.first - 1
            yield last, gap(about, f"its spool was full, so the oldest {missing:,} reports were dropped", missing)
        subject = self._context.policies.subject(org, owner, computer)
        for number, report in enumerate(batch.reports, batch.first):
            if number <= last:
                continue
            if isinstance(report, Passage):
                yield number, self._judged(org, subject, about, number, report)
            else:
                yield number, gap(about, "its agent died with traffic that it had not written down")

    def _judged(self, org: Org, subject: Subject, about: dict[str, Any], number: int, passage: Passage) -> AnyEvent:
        try:
            host: str = (name := parse_host(passage.host))
            decision = self._context.policies.compiled(org).policy.decide(subject, name, passage.port, time.time())
        except Invalid:
            # It is not quoted: it could be a path.
            host = "(invalid)"
            decision = Decision("deny", "that is not a valid host", "invalid host")
        return EgressReported(
            **about,
            outcome="allow" if decision.outcome == "allow" else "observe",
            reason=f"{HEARSAY}: {decision.reason}",
            report=number,
            began=datetime.fromtimestamp(passage.time, UTC),
            host=host,
            port=passage.port,
            state=passage.state,
            bytes_out=passage.bytes_out,
            bytes_in=passage.bytes_in,
            would=decision.outcome,
            rule=decision.rule,
        )
