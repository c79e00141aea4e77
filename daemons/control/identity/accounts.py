"""Accounts, and the caller that a session stands for."""

import time
from dataclasses import dataclass
from hashlib import sha256
from secrets import token_urlsafe
from typing import Any, NamedTuple

from appliance.audit.events import PLATFORM_CHAIN
from appliance.errors import Forbidden, Invalid, NotFound, Unauthenticated
from appliance.names import parse_email
from appliance.policy.roles import Standing
from daemons.control.directory import Actor, Directory, Member, Org, Workspace
from daemons.control.store import Store


def new_secret() -> str:
    return token_urlsafe(32)


def digest(secret: str) -> bytes:
    return sha256(secret.encode()).digest()


class Account(NamedTuple):
    id: str
    email: str
    member_id: str | None
    operator: int
    enters: int
    password_hash: str | None
    totp_secret: str | None
    totp_step: int
    sso_subject: str | None


class Session(NamedTuple):
    id: str
    hash: bytes
    account_id: str
    kind: str
    name: str
    address: str
    created: float
    expires: float
    scopes: str = ""
    workspace_id: str | None = None
    parent_id: str | None = None


@dataclass(frozen=True)
class Caller(Actor):
    """With no account, it is root on the host."""

    account: Account | None = None
    member: Member | None = None
    org: Org | None = None
    session: Session | None = None

    @property
    def role(self) -> str | None:
        return self.member.role if self.member else None

    @property
    def standing(self) -> Standing:
        kind, scopes = (self.session.kind, self.session.scopes) if self.session else ("cli", "")
        return Standing(self.role, self.operator, kind, frozenset(scopes.split()))

    @property
    def oversees(self) -> bool:
        """Whether they see all that is in their organisation, and not only what is theirs."""
        return self.operator or self.role in ("admin", "auditor")

    @property
    def administers(self) -> bool:
        return self.operator or self.role == "admin"

    def belongs_to(self, org_id: str) -> bool:
        return self.operator or (self.org is not None and self.org.id == org_id)

    def owns(self, workspace: Workspace) -> bool:
        """One that no member owns is the operators'."""
        return self.operator if workspace.owner_id is None else workspace.owner_id == self.member_id

    def sees(self, workspace: Workspace) -> bool:
        return self.belongs_to(workspace.org_id) and (self.oversees or self.owns(workspace))

    def own(self) -> Account:
        if self.account is None:
            raise Invalid("root has no account; sign in with `appliance login URL` to use one")
        return self.account

    def by(self, actor: str | None = None) -> dict[str, Any]:
        """The fields that place an event about this account."""
        actor = actor or self.name
        return self.org.by(actor) if self.org else {"chain": PLATFORM_CHAIN, "actor": actor}

    def require_above(self, other: "Caller") -> None:
        """Whoever can reset an account can become it, so it must hold no right that they lack."""
        theirs = other.own()
        if self.operator or (self.account and self.account.id == theirs.id):
            return
        if self.role != "admin" or other.org is None or not self.belongs_to(other.org.id):
            raise Forbidden("only an admin of their organisation can do this")
        if theirs.operator or (theirs.enters and not self.own().enters):
            raise Forbidden(f"{theirs.email} holds a right that you do not, so only an operator can do this")


ROOT = Caller(operator=True)


class Accounts:
    def __init__(self, store: Store, directory: Directory) -> None:
        self._store = store
        self._directory = directory

    def where(self, condition: str, *values: object) -> list[Caller]:
        with self._store.transaction():
            accounts = self._store.rows(Account, f"SELECT * FROM accounts WHERE {condition} ORDER BY email", *values)
            return [self._caller(account, None) for account in accounts]

    def of(self, member: Member) -> Caller:
        for found in self.where("member_id = ?", member.id):
            return found
        raise NotFound(f"{member.email} has been removed")

    def operator(self, email: str) -> Caller:
        for found in self.where("operator AND email = ?", parse_email(email)):
            return found
        raise NotFound(f"{parse_email(email)} is not an operator; see `appliance operator list`")

    def _caller(self, account: Account, session: Session | None) -> Caller:
        members = self._store.rows(Member, "SELECT * FROM members WHERE id = ?", account.member_id)
        member = members[0] if members else None
        org = self._directory.org_of(member.org_id) if member else None
        return Caller(account.email, account.member_id, bool(account.operator), account, member, org, session)

    def by_secret(self, secret: str) -> Caller:
        return self._signed_in("hash", digest(secret))

    def by_session(self, session_id: str) -> Caller:
        return self._signed_in("id", session_id)

    def afresh(self, caller: Caller) -> Caller:
        """For work that takes a while. Raises once the session has ended."""
        return self.by_session(caller.session.id) if caller.session else caller

    def _signed_in(self, column: str, value: object) -> Caller:
        with self._store.transaction():
            statement = f"SELECT * FROM sessions WHERE {column} = ? AND expires > ?"
            for session in self._store.rows(Session, statement, value, time.time()):
                (account,) = self._store.rows(Account, "SELECT * FROM accounts WHERE id = ?", session.account_id)
                caller = self._caller(account, session)
                if not (caller.member and caller.member.suspended):
                    return caller
        raise Unauthenticated("your session has ended; sign in again")
