"""Signing in with a password, and the second factor."""

import hmac
import math
import threading
import time
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import pyotp
from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from appliance.audit.events import PLATFORM_CHAIN
from appliance.audit.events.identity import AccountChanged, SignedIn
from appliance.door.throttle import Charge, Limit, Throttle, neighbourhood
from appliance.errors import ApplianceError, Conflict, Forbidden, Invalid, Throttled, Unauthenticated
from appliance.names import parse_email
from daemons.control.context import Context
from daemons.control.identity.accounts import Caller, digest, new_secret
from daemons.control.identity.sessions import Sessions

SHORTEST, LONGEST = 10, 1024
MOST_DEVICES = 40
STEP_SECONDS = 30

_BY_DEVICE = Limit(10, 60)
_BY_ADDRESS_AND_ACCOUNT = Limit(10, 60)
_BY_ADDRESS = Limit(50, 3)
_BY_STRANGERS = Limit(100, 36)
_BY_CODE = Limit(10, 300)
_WRONG = "the email address or the password is wrong"


class Source(NamedTuple):
    address: str
    device: str = ""
    """What an earlier sign-in left in this browser or client."""


class Incomplete(Unauthenticated):
    """The password is right, and one more thing is needed."""

    def __init__(self, message: str, needs: str, choices: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.details = {"needs": needs, "choices": list(choices)}


def _normal(password: str) -> str:
    return unicodedata.normalize("NFKC", password)


def _step_of(secret: str, code: str) -> int | None:
    now, typed = int(time.time() // STEP_SECONDS), "".join(code.split()).encode()
    steps = (
        step for step in (now + 1, now, now - 1) if hmac.compare_digest(pyotp.HOTP(secret).at(step).encode(), typed)
    )
    return next(steps, None)


class Passwords:
    def __init__(self, context: Context, sessions: Sessions) -> None:
        self.throttle = Throttle()
        self._context = context
        self._store = context.store
        self._sessions = sessions
        self._hasher = PasswordHasher()
        self._hashing = threading.Semaphore(2)

    @cached_property
    def _nobodys(self) -> str:
        return self._hasher.hash(new_secret())

    def hashed(self, password: str, email: str) -> str:
        password = _normal(password)
        if not SHORTEST <= len(password) <= LONGEST:
            raise Invalid(f"a password has from {SHORTEST} to {LONGEST} characters; a few unrelated words do well")
        if password.lower() == email or len(set(password)) < 4:
            raise Invalid("that password would be guessed at once; a few unrelated words do well")
        with self._hashing:
            return self._hasher.hash(password)

    def _matches(self, stored: str | None, password: str) -> bool:
        """Takes as long for an account that does not exist."""
        try:
            with self._hashing:
                return self._hasher.verify(stored or self._nobodys, _normal(password))
        except VerificationError:
            return False

    def _charges(self, email: str, account_id: str | None, source: Source) -> list[Charge]:
        """A stranger's are counted by the address typed, so that they do not tell whether it is anyone's."""

        def knows(mark: str) -> bool:
            statement = "SELECT 1 FROM devices WHERE account_id = ? AND hash = ?"
            return bool(self._store.value(statement, account_id, digest(mark)))

        if knows(f"device {source.device}"):
            return [(_BY_DEVICE, (account_id, source.device))]
        place = neighbourhood(source.address)
        charges: list[Charge] = [(_BY_ADDRESS_AND_ACCOUNT, (email, place)), (_BY_ADDRESS, place)]
        return charges if knows(f"address {place}") else [*charges, (_BY_STRANGERS, email)]

    def remember(self, who: Caller, source: Source) -> str:
        """Return the device's mark. One is kept for several accounts, and only if it was made here."""
        known = self._store.value("SELECT 1 FROM devices WHERE hash = ?", digest(f"device {source.device}"))
        device, account_id = source.device if known else new_secret(), who.own().id
        with self._store.transaction():
            for mark in (f"device {device}", f"address {neighbourhood(source.address)}"):
                self._store.put("devices", (account_id, digest(mark), time.time()), "REPLACE")
            self._store.execute(
                "DELETE FROM devices WHERE rowid IN "
                "(SELECT rowid FROM devices WHERE account_id = ? ORDER BY used DESC LIMIT -1 OFFSET ?)",
                account_id,
                MOST_DEVICES,
            )
        return device

    def _refuse(self, who: Caller | None, source: Source, reason: str) -> None:
        # An address that is nobody's is left out: it may be a password in the wrong box.
        place = who.by() if who else {"chain": PLATFORM_CHAIN}
        event = SignedIn(
            **place, outcome="deny", reason=reason, session=None, kind="", method="password", address=source.address
        )
        self._context.journal.note(event)

    def prove(self, email: str, password: str, code: str | None, org: str | None, source: Source) -> Caller:
        email = parse_email(email)
        found = self._context.accounts.where("email = ? AND password_hash IS NOT NULL", email)
        found = [each for each in found if org is None or _place(each) == org.strip().lower()]
        matching, waits = [], []
        for who in found or [None]:  # type: ignore[list-item]
            charges = self._charges(email, who.own().id if who else None, source)
            if wait := self.throttle.charge(charges):
                waits.append(wait)
            elif self._matches(who.own().password_hash if who else None, password):
                self.throttle.refund(charges)
                matching.append(who)
            elif len(found) < 2:
                self._refuse(who, source, "wrong password" if who else "no such account")
        if not matching:
            for who in found if len(found) > max(1, len(waits)) else ():
                self._refuse(who, source, "wrong password")
            raise _slow_down(min(waits)) if waits else Unauthenticated(_WRONG)
        if len(matching) > 1:
            places = sorted(map(_place, matching))
            raise Incomplete(f"you are in several organisations; choose one ({', '.join(places)})", "org", places)
        self._prove_code(matching[0], code, source)
        return matching[0]

    def _prove_code(self, who: Caller, code: str | None, source: Source) -> None:
        account = who.own()
        if account.totp_secret is None:
            return
        if not code:
            raise Incomplete("give the code from your authenticator app", "code")
        charges = [(_BY_CODE, account.id)]
        if wait := self.throttle.charge(charges):
            raise _slow_down(wait)
        statement = "UPDATE accounts SET totp_step = ?1 WHERE id = ?2 AND totp_step < ?1 RETURNING 1"
        if not self._store.execute(statement, _step_of(account.totp_secret, code), account.id):
            self._refuse(who, source, "wrong or used code")
            raise Incomplete("that code is wrong or has been used; wait for the next", "code")
        self.throttle.refund(charges)

    def _confirm(self, caller: Caller, password: str) -> None:
        """So that an unattended browser is not enough to take the account."""
        account, charges = caller.own(), [(_BY_DEVICE, caller.own().id)]
        if account.password_hash is None:
            raise Conflict("this account has no password: it uses single sign-on")
        if wait := self.throttle.charge(charges):
            raise _slow_down(wait)
        if not self._matches(account.password_hash, password):
            raise Forbidden("the current password is wrong")
        self.throttle.refund(charges)

    def _change(self, caller: Caller, change: str, assignments: str, *values: object) -> None:
        """Every other sign-in ends. Tokens stay."""
        with self._context.journal.change([AccountChanged(**caller.by(), member=caller.name, change=change)], True):
            self._context.accounts.afresh(caller)
            self._store.execute(f"UPDATE accounts SET {assignments} WHERE id = ?", *values, caller.own().id)
            others = [each for each in self._sessions.of(caller) if each.kind in ("browser", "cli")]
            self._sessions.drop(caller, caller, [each for each in others if each != caller.session], change)
        self._context.take_effect()

    def change(self, caller: Caller, current: str, new: str) -> None:
        self._confirm(caller, current)
        self._change(caller, "password changed", "password_hash = ?", self.hashed(new, caller.name))

    def set_second_factor(self, caller: Caller, password: str, secret: str, code: str) -> None:
        self._confirm(caller, password)
        if (step := _step_of(secret, code)) is None:
            raise Invalid("that code is wrong; check the clock of the device that shows it")
        self._change(caller, "second factor set", "totp_secret = ?, totp_step = ?", secret, step)

    def remove_second_factor(self, caller: Caller, password: str) -> None:
        self._confirm(caller, password)
        self._change(caller, "second factor removed", "totp_secret = NULL")


def _place(who: Caller) -> str:
    return who.org.name if who.org else "(operator)"


def _slow_down(seconds: float) -> ApplianceError:
    return Throttled(f"too many wrong tries; try again in {math.ceil(seconds)} s, or ask an admin for a new link")
