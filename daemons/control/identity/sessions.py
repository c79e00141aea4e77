"""Beginning and ending sessions, and API tokens."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from appliance.audit.events import AnyEvent
from appliance.audit.events.identity import SessionEnded, SignedIn
from appliance.door.origins import TOKEN_PREFIX
from appliance.errors import Conflict, Forbidden, NotFound
from appliance.names import new_id
from appliance.wire.policy import BROKERS, HangUp
from daemons.control.context import Context
from daemons.control.directory import Actor
from daemons.control.identity.accounts import Caller, Session, digest, new_secret

SESSION_SECONDS = 24 * 3600
LONGEST_TOKEN_SECONDS = 366 * 24 * 3600
MOST_PER_ACCOUNT = 1000


class Issued(NamedTuple):
    secret: str
    session: Session
    caller: Caller


class Sessions:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store

    def begin(
        self,
        who: Caller,
        kind: str,
        method: str,
        name: str,
        address: str,
        seconds: float = SESSION_SECONDS,
        scopes: Sequence[str] = (),
        workspace_id: str | None = None,
    ) -> Issued:
        """`who` has proved that they hold the account, as it stood when `who` was read."""
        account, secret, now = who.own(), TOKEN_PREFIX + new_secret(), time.time()
        parent = who.session if kind == "attach" else None
        expires = min(now + seconds, parent.expires) if parent else now + seconds
        session = Session(
            new_id("ses"), digest(secret), account.id, kind, name[:200], address, now, expires, " ".join(scopes),
            workspace_id, parent.id if parent else None,
        )  # fmt: skip
        self._require_unchanged(who)
        # Attach tokens are made unasked, so they must not use up the room for signing in.
        if sum((each.kind == "attach") == (kind == "attach") for each in self.of(who)) >= MOST_PER_ACCOUNT:
            raise Conflict(f"{account.email} has {MOST_PER_ACCOUNT} sessions and tokens; revoke some first")
        event = SignedIn(
            **who.by(), outcome="allow", session=session.id, kind=kind, method=method, address=address, scopes=[*scopes]
        )
        with self._context.journal.change([event], waits=True):
            self._require_unchanged(who)
            self._store.put("sessions", session)
        return Issued(secret, session, self._context.accounts.by_session(session.id))

    def _require_unchanged(self, who: Caller) -> None:
        """A reset, revocation or suspension may come while a password is being checked or the record written."""
        self._context.accounts.afresh(who)
        found = self._context.accounts.where("id = ? AND password_hash IS ?", who.own().id, who.own().password_hash)
        if not found:
            raise Forbidden("the account has just been changed; sign in again")
        if found[0].member and found[0].member.suspended:
            raise Forbidden(f"{who.name} is suspended; an admin can lift that")

    def of(self, whose: Caller) -> list[Session]:
        statement = "SELECT * FROM sessions WHERE account_id = ? AND expires > ? ORDER BY created DESC"
        return self._store.rows(Session, statement, whose.own().id, time.time())

    def find(self, session_id: str) -> tuple[Session, Caller]:
        for session in self._store.rows(Session, "SELECT * FROM sessions WHERE id = ?", session_id.strip().lower()):
            for whose in self._context.accounts.where("id = ?", session.account_id):
                return session, whose
        raise NotFound(f"there is no session {session_id[:80]!r}; see `appliance session list`")

    def drop(self, actor: Actor, whose: Caller, sessions: Sequence[Session], reason: str) -> None:
        """For use inside a larger change, after which `take_effect` cuts what they had open."""
        events: list[AnyEvent] = [
            SessionEnded(**whose.by(actor.name), reason=reason, session=each.id, kind=each.kind, member=whose.name)
            for each in sessions
        ]
        with self._context.journal.change(events, waits=False):
            for session in sessions:
                self._store.execute("DELETE FROM sessions WHERE id = ?", session.id)

    def sign_out(self, caller: Caller) -> None:
        self.drop(caller, caller, [caller.session] if caller.session else [], "signed out")
        self._context.take_effect()

    def revoke(self, actor: Actor, whose: Caller, sessions: Sequence[Session]) -> None:
        """The brokers cannot tell which session began a call, so all of the member's that are under way are cut."""
        with self._store.transaction():
            self.drop(actor, whose, sessions, "revoked")
            self._store.execute("DELETE FROM links WHERE maker_id = ?", whose.own().id)
        if whose.member_id and sessions:
            for broker in BROKERS:
                self._context.publisher.send(broker, HangUp(whose.member_id))
        self._context.take_effect()

    def expire(self) -> None:
        """Nothing waits for this: whoever honours a session knows when it ends."""
        for table in ("sessions", "links"):
            if self._store.value(f"SELECT 1 FROM {table} WHERE expires < ?", time.time()):
                self._store.execute(f"DELETE FROM {table} WHERE expires < ?", time.time())
