"""The two rights that only an operator gives: being one, and entering other people's workspaces."""

from typing import Literal

from appliance.audit.events import PLATFORM_CHAIN, AnyEvent
from appliance.audit.events.identity import AccountChanged
from appliance.errors import Invalid
from daemons.control.context import Context
from daemons.control.directory import Actor
from daemons.control.identity.accounts import Caller

Right = Literal["operator", "enter"]
_COLUMNS = {"operator": "operator", "enter": "enters"}


class Rights:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store

    def set(self, actor: Actor, whose: Caller, right: Right, held: bool) -> Caller:
        account, column = whose.own(), _COLUMNS[right]
        if right == "enter" and held and not whose.administers:
            raise Invalid(f"{whose.name} is not an admin; only admins and operators can hold this right")
        if bool(getattr(account, column)) == held:
            return whose
        change = f"{right} right {'given' if held else 'taken away'}"
        place = whose.by(actor.name)
        events: list[AnyEvent] = [
            AccountChanged(**place | {"chain": chain}, member=whose.name, change=change)
            for chain in dict.fromkeys([place["chain"], PLATFORM_CHAIN])
        ]
        with self._context.journal.change(events, waits=held):
            self._store.execute(f"UPDATE accounts SET {column} = ? WHERE id = ?", held, account.id)
            self._store.execute("DELETE FROM accounts WHERE member_id IS NULL AND NOT operator")
        self._context.take_effect()
        return next(iter(self._context.accounts.where("id = ?", account.id)), whose)

    def add_operator_alone(self, actor: Actor, email: str) -> Caller:
        """One who is a member of no organisation."""
        event = AccountChanged(chain=PLATFORM_CHAIN, actor=actor.name, member=email, change="operator right given")
        with self._context.journal.change([event], waits=True):
            made = self._store.value("INSERT INTO accounts (email, operator) VALUES (?, true) RETURNING id", email)
        return self._context.accounts.where("id = ?", made)[0]
