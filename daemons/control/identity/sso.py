"""Single sign-on: each organisation's provider, and which account a person who comes from it has."""

from contextlib import suppress

import msgspec

from appliance.audit.events import SettingChanged
from appliance.audit.events.identity import AccountChanged, SignedIn
from appliance.door.sso import Claimed, Settings
from appliance.errors import Forbidden, Invalid, NotFound
from appliance.names import parse_full_name
from appliance.wire.door import FRONT_DOOR, AskProvider, ProviderSaid
from daemons.control.computers.register import drop_computers
from daemons.control.context import Context
from daemons.control.directory import Actor, Org
from daemons.control.identity.accounts import Caller
from daemons.control.identity.sessions import Sessions
from daemons.control.people import People

_PROVIDER = Actor("single sign-on")
_IN_ORG = "member_id IN (SELECT id FROM members WHERE org_id = ?)"


def ask_provider(verb: AskProvider) -> ProviderSaid:
    return FRONT_DOOR.ask(verb, ProviderSaid, timeout=45)


class SingleSignOn:
    def __init__(self, context: Context, people: People, sessions: Sessions) -> None:
        self._context = context
        self._store = context.store
        self._accounts = context.accounts
        self._people = people
        self._sessions = sessions

    def providers(self) -> dict[Org, Settings]:
        rows = self._store.execute("SELECT orgs.*, settings FROM sso_providers JOIN orgs ON id = org_id ORDER BY name")
        return {Org(*row[:-1]): msgspec.json.decode(row[-1], type=Settings) for row in rows}

    def provider(self, org_name: str | None) -> tuple[Org, Settings]:
        found = [each for each in self.providers().items() if org_name in (None, each[0].name)]
        if len(found) != 1:
            raise NotFound("there is no such single sign-on; choose one on the sign-in page")
        return found[0]

    def configure(self, actor: Actor, org: Org, settings: Settings | None) -> None:
        """The sessions that the former settings let in end. Tokens stay."""
        before, after = (msgspec.json.encode(each).decode() for each in (self.providers().get(org), settings))
        if before == after:
            return
        event = SettingChanged(**org.by(actor.name), key="sso", member=None, before=before, after=after)
        with self._context.journal.change([event], waits=settings is not None):
            self._store.execute("DELETE FROM sso_providers WHERE org_id = ?", org.id)
            if settings:
                self._store.put("sso_providers", (org.id, after))
            for whose in self._accounts.where(f"sso_subject IS NOT NULL AND NOT operator AND {_IN_ORG}", org.id):
                sessions = [each for each in self._sessions.of(whose) if each.kind != "token"]
                self._sessions.drop(actor, whose, sessions, "single sign-on was changed")
        self._context.take_effect()

    def account_for(
        self, org: Org, settings: Settings, claimed: Claimed, signed_in: Caller | None, address: str
    ) -> Caller:
        try:
            with self._context.granting:
                return self._account_for(org, settings, claimed, signed_in)
        except Forbidden as error:
            fields = {"session": None, "kind": "", "method": _PROVIDER.name, "address": address}
            self._context.journal.note(SignedIn(**org.by(claimed.email) | fields, outcome="deny", reason=str(error)))
            raise

    def _account_for(self, org: Org, settings: Settings, claimed: Claimed, signed_in: Caller | None) -> Caller:
        known = self._accounts.where(f"sso_subject = ? AND {_IN_ORG}", claimed.subject, org.id)
        whose = next(iter(known or self._accounts.where(f"email = ? AND {_IN_ORG}", claimed.email, org.id)), None)
        if whose and whose.member and whose.member.suspended:
            raise Forbidden(f"{whose.name} is suspended; an admin can lift that")
        if settings.groups and claimed.role is None:
            if known and not known[0].operator:
                drop_computers(self._context, _PROVIDER.name, known[0].member, "its member is in none of the groups")
                self._sessions.revoke(_PROVIDER, known[0], self._sessions.of(known[0]))
            raise Forbidden(f"{claimed.email} is in none of the groups that may use {org.name}; ask an admin")
        if whose is None and claimed.role is None:
            raise Forbidden(f"{claimed.email} is not a member of {org.name}; an admin can add them")
        whose = whose or self._accounts.of(self._people.add_member(_PROVIDER, org, claimed.email, claimed.role))
        if not known:
            self._link(whose, settings, claimed, signed_in)
        assert whose.member
        # The inventory's word on a role stands.
        with suppress(Forbidden):
            self._people.add_member(_PROVIDER, org, whose.name, claimed.role)
        if claimed.name and not whose.member.name:
            with suppress(Invalid):
                self._people.set_name(_PROVIDER, whose.member, parse_full_name(claimed.name))
        return self._accounts.of(whose.member)

    def _link(self, whose: Caller, settings: Settings, claimed: Claimed, signed_in: Caller | None) -> None:
        """The password goes, or leaving the provider would not end someone's access. An operator keeps theirs."""
        account = whose.own()
        if (account.sso_subject or "").startswith(f"{settings.issuer} "):
            raise Forbidden(f"{whose.name} belongs to another person at the provider; an admin's new link resets that")
        if account.operator and not (signed_in and signed_in.account == account):
            raise Forbidden(f"{whose.name} is an operator: sign in with the password first, then with single sign-on")
        event = AccountChanged(**whose.by(), member=whose.name, change=f"joined to {claimed.subject[:500]}")
        with self._context.journal.change([event], waits=True):
            self._store.execute("UPDATE accounts SET sso_subject = ? WHERE id = ?", claimed.subject, account.id)
            self._store.execute("DELETE FROM links WHERE account_id = ?", account.id)
            forget = "UPDATE accounts SET password_hash = NULL, totp_secret = NULL WHERE id = ? AND NOT operator"
            self._store.execute(forget, account.id)
