"""One-time links, which invite a member, reset an account, or make an operator."""

import time
from typing import NamedTuple

from appliance.audit.events import PLATFORM_CHAIN
from appliance.audit.events.identity import AccountChanged, LinkMade
from appliance.errors import ApplianceError, Forbidden, Invalid, NotFound
from appliance.names import parse_email, parse_full_name
from daemons.control.computers.register import drop_computers
from daemons.control.context import Context
from daemons.control.directory import Actor
from daemons.control.identity.accounts import ROOT, Caller, digest, new_secret
from daemons.control.identity.passwords import Passwords
from daemons.control.identity.rights import Rights
from daemons.control.identity.sessions import Sessions
from daemons.control.people import People

INVITATION_SECONDS = 7 * 24 * 3600
RESET_SECONDS = 24 * 3600
"""Also of a link that makes an operator."""
FIRST_ORG = "default"
_SPENT = "this link has been used, replaced or has expired; ask for a new one"


class Link(NamedTuple):
    hash: bytes
    account_id: str | None
    maker_id: str | None
    expires: float


class Links:
    def __init__(
        self, context: Context, people: People, sessions: Sessions, passwords: Passwords, rights: Rights
    ) -> None:
        self._context = context
        self._store = context.store
        self._accounts = context.accounts
        self._people = people
        self._sessions = sessions
        self._passwords = passwords
        self._rights = rights

    def make(self, maker: Caller, whose: Caller | None) -> tuple[str, float]:
        """With nobody named, whoever uses it becomes an operator. It replaces the last link of its kind."""
        _require_may_make(maker, whose)
        invited = whose and not (whose.own().password_hash or whose.own().sso_subject or whose.operator)
        secret, expires = new_secret(), time.time() + (INVITATION_SECONDS if invited else RESET_SECONDS)
        link = Link(digest(secret), whose.own().id if whose else None, maker.account and maker.account.id, expires)
        place = whose.by(maker.name) if whose else {"chain": PLATFORM_CHAIN, "actor": maker.name}
        with self._context.journal.change([LinkMade(**place, member=whose.name if whose else None)], waits=True):
            self._store.execute("DELETE FROM links WHERE account_id IS ?", link.account_id)
            self._store.put("links", link)
        return secret, expires

    def holder(self, secret: str) -> tuple[Caller, Caller | None]:
        """Its maker, and whose it is. It is good only while its maker could make it again."""
        statement = "SELECT * FROM links WHERE hash = ? AND expires > ?"
        with self._store.transaction():
            for link in self._store.rows(Link, statement, digest(secret), time.time()):
                maker = self._accounts.where("id = ?", link.maker_id)[0] if link.maker_id else ROOT
                whose = self._accounts.where("id = ?", link.account_id)[0] if link.account_id else None
                try:
                    _require_may_make(maker, whose)
                except ApplianceError:
                    break
                return maker, whose
        raise NotFound(_SPENT)

    def use(self, secret: str, password: str, email: str | None, name: str | None) -> Caller:
        """Sets the password, and ends the second factor and every session, token and computer."""
        _, whose = self.holder(secret)
        if whose is None and email is None:
            raise Invalid("give your email address, which you will sign in with")
        email, name = whose.name if whose else parse_email(email or ""), parse_full_name(name or "")
        hashed = self._passwords.hashed(password, email)
        with self._context.granting:
            maker, whose = self.holder(secret)
            whose = whose or self._make_operator(maker, email)
            event = AccountChanged(**whose.by(), member=email, change=f"password set by a link from {maker.name}")
            with self._context.journal.change([event], waits=True):
                self.holder(secret)
                self._store.execute("DELETE FROM links WHERE hash = ?", digest(secret))
                self._store.execute("DELETE FROM devices WHERE account_id = ?", whose.own().id)
                statement = "UPDATE accounts SET password_hash = ?, totp_secret = NULL, sso_subject = NULL WHERE id = ?"
                self._store.execute(statement, hashed, whose.own().id)
                self._sessions.drop(whose, whose, self._sessions.of(whose), "the account was reset")
                drop_computers(self._context, email, whose.member, "the account was reset")
        self._context.take_effect()
        if name and whose.member:
            self._people.set_name(whose, whose.member, name)
        return self._accounts.where("id = ?", whose.own().id)[0]

    def _make_operator(self, maker: Actor, email: str) -> Caller:
        found = self._accounts.where("email = ? AND operator", email)
        first = next((org for org in self._context.directory.orgs() if org.name == FIRST_ORG), None)
        if not found and first:
            found = [self._accounts.of(self._people.add_member(maker, first, email, "admin"))]
        found = found or self._accounts.where("email = ?", email)
        if len(found) != 1:
            return self._rights.add_operator_alone(maker, email)
        return self._rights.set(maker, found[0], "operator", True)


def _require_may_make(maker: Caller, whose: Caller | None) -> None:
    for each in (maker, whose):
        if each and each.member and each.member.suspended:
            raise Forbidden(f"{each.name} is suspended; `appliance member resume {each.name}` lifts that")
    if not (maker.administers if whose else maker.operator):
        raise Forbidden("only an admin makes links, and only an operator one that makes an operator")
    if whose and maker.account and maker.account.id == whose.own().id:
        raise Forbidden("a session alone cannot reset its own account; change your password under Account")
    if whose:
        maker.require_above(whose)
