"""Codes, and the computers that are enrolled with them."""

import time
from hashlib import sha256
from itertools import count

from appliance.audit.events import AnyEvent
from appliance.audit.events.computer import CodeMade, ComputerEnrolled, ComputerRemoved
from appliance.door.fingerprint import fingerprint_of
from appliance.enrol.code import CODE_SECONDS, new_code, parse_code
from appliance.errors import Conflict, Forbidden, Invalid, NotFound, Throttled
from appliance.names import COMPUTER_PREFIX, LONGEST_NAME, new_id, parse_name
from appliance.wire import hostd
from daemons.control.computers.terms import objection
from daemons.control.context import Context
from daemons.control.directory import Computer, Member, Org
from daemons.control.identity.accounts import Caller, digest

MOST_PER_MEMBER = 20
"""Of computers, and of codes that are waiting."""
_NO_CODE = "this code has been used, is over ten minutes old, or is another appliance's; get a new one"


def drop_computers(context: Context, actor: str, member: Member | None, reason: str) -> None:
    """For use inside a larger change, after which `take_effect` cuts what they had open."""
    if member:
        for computer in context.store.rows(Computer, "SELECT * FROM computers WHERE owner_id = ?", member.id):
            _drop(context, actor, computer, member, reason, [])
        context.store.execute("DELETE FROM computer_codes WHERE member_id = ?", member.id)


def _drop(context: Context, actor: str, computer: Computer, owner: Member, reason: str, before: list[AnyEvent]) -> None:
    event = ComputerRemoved(**context.directory.about(computer, actor), reason=reason, member=owner.email)
    with context.journal.change([*before, event], waits=False):
        context.store.execute("DELETE FROM computers WHERE id = ?", computer.id)


class Register:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store
        self._directory = context.directory

    def require_allowed(self, member: Member) -> Org:
        org = self._directory.org_of(member.org_id)
        if why := objection(org, member, self._context.policies.layers(org, member.id)):
            raise Forbidden(why)
        return org

    def _require_room(self, member: Member) -> None:
        if self._store.value("SELECT count(*) FROM computers WHERE owner_id = ?", member.id) >= MOST_PER_MEMBER:
            raise Conflict(f"{member.email} has {MOST_PER_MEMBER} computers; revoke one first")

    def make_code(self, caller: Caller, member: Member) -> tuple[str, float]:
        """Whoever holds the code can act as the member, so it takes the right to reset their account."""
        context = self._context
        caller.require_above(context.accounts.of(member))
        org = self.require_allowed(member)
        self._require_room(member)
        self._store.execute("DELETE FROM computer_codes WHERE expires < ?", time.time())
        if self._store.value("SELECT count(*) FROM computer_codes WHERE member_id = ?", member.id) >= MOST_PER_MEMBER:
            raise Throttled(f"{member.email} has {MOST_PER_MEMBER} unused codes; use one, or wait ten minutes")
        authority = context.ask_hostd(hostd.ReadAuthority(), hostd.LocalAuthority)
        pem = authority.pem if context.config.domain in authority.names else None
        code, expires = new_code(pem and fingerprint_of(pem)), time.time() + CODE_SECONDS
        with context.journal.change([CodeMade(**org.by(caller.name), member=member.email)], waits=True):
            context.accounts.afresh(caller)
            session_id = caller.session.id if caller.session else None
            member = self._directory.member(org.name, member.email)
            self._store.put("computer_codes", (digest(parse_code(code).secret), member.id, session_id, expires))
        return code, expires

    def _holder(self, secret: str) -> Member:
        statement = (
            "SELECT members.*, session_id FROM members JOIN computer_codes ON id = member_id "
            "WHERE hash = ? AND expires > ?"
        )
        for *row, session_id in self._store.execute(statement, digest(secret), time.time()):
            member, accounts = Member(*row), self._context.accounts
            if session_id:
                accounts.by_session(session_id).require_above(accounts.of(member))
            self.require_allowed(member)
            self._require_room(member)
            return member
        raise NotFound(_NO_CODE)

    def _free_name(self, org_id: str, wanted: str) -> str:
        statement = "SELECT 1 FROM computers WHERE org_id = ? AND short_name = ?"
        names = (f"{wanted[: LONGEST_NAME - 6].rstrip('-')}-{n}" if n > 1 else wanted for n in count(1))
        return next(name for name in names if not self._store.value(statement, org_id, name))

    def enrol(self, secret: str, name: str, public_key: bytes, system: str, version: str, address: str) -> Computer:
        context, name = self._context, parse_name(name, "computer")
        self._holder(secret)  # So that a stranger never waits for the lock.
        with context.granting:
            member, now = self._holder(secret), time.time()
            name = self._free_name(member.org_id, name)
            computer = Computer(new_id("cmp"), member.org_id, name, member.id, public_key, system, version, now, now)
            event = ComputerEnrolled(
                **self._directory.about(computer, member.email),
                key=sha256(public_key).hexdigest(),
                system=system,
                version=version,
                address=address,
            )
            with context.journal.change([event], waits=True):
                self._holder(secret)
                self._store.execute("DELETE FROM computer_codes WHERE hash = ?", digest(secret))
                self._store.put("computers", computer)
        context.take_effect()
        return computer

    def visible(self, caller: Caller, org_name: str) -> list[Computer]:
        every = (each for org in self._directory.orgs(org_name) for each in self._directory.computers(org))
        return [each for each in every if caller.oversees or each.owner_id == caller.member_id]

    def find(self, caller: Caller, org_name: str, which: str) -> Computer:
        wanted = which.strip().lower().removeprefix(COMPUTER_PREFIX)
        found = [each for each in self.visible(caller, org_name) if wanted in (each.id, each.short_name)]
        if not found:
            raise NotFound(f"there is no computer {which[:80]!r}; see `appliance computer list`")
        if len(found) > 1:
            raise Invalid(f"several organisations have a computer named {wanted}; give its id, or choose with --org")
        return found[0]

    def remove(self, actor: str | None, computer: Computer, before: list[AnyEvent]) -> None:
        """With no actor, the computer itself asks."""
        if owner := self._directory.owner(computer):
            _drop(self._context, actor or owner.email, computer, owner, "revoked" if actor else "unenrolled", before)
        self._context.take_effect()
