"""Changing an organisation's egress rules and presets."""

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from appliance.audit.events import AnyEvent, RuleChanged, SettingChanged
from appliance.errors import Conflict, Forbidden, NotFound
from appliance.names import SYSTEM
from appliance.policy.egress import INVENTORY, PRESET, Decision, Effect, Rule, Subject
from appliance.policy.hosts import MOST_RULES, Host, Pattern, parse_pattern
from appliance.policy.layers import ORGANISATION
from appliance.policy.settings import nearest
from daemons.control.context import Context
from daemons.control.directory import Actor, Member, Org, Workspace

_MATCHING = "org_id = ? AND host = ? AND port = ? AND scope = ? AND effect = ?"

Changes = Sequence[tuple[Rule | None, Rule | None]]
"""Each rule before and after."""


class Scope(NamedTuple):
    """Whom a rule is for: a workspace, a member, or with neither the whole organisation."""

    member: Member | None = None
    workspace: Workspace | None = None

    @property
    def id(self) -> str:
        return self.workspace.id if self.workspace else self.member.id if self.member else ""

    @property
    def origin(self) -> str:
        if self.workspace:
            return f"the policy of workspace {self.workspace.name}"
        return f"the policy of {self.member.email}" if self.member else ORGANISATION

    def rules(self, effect: Effect, patterns: Iterable[Pattern], seconds: float | None) -> list[Rule]:
        expires = time.time() + seconds if seconds else None
        return [Rule(pattern.host, pattern.port, effect, self.origin, self.id, expires) for pattern in patterns]

    @property
    def subject(self) -> Subject:
        member_id = self.workspace.owner_id if self.workspace else self.id
        return Subject(workspace_id=self.workspace.id if self.workspace else "", member_id=member_id or "")


def _sample(pattern: Pattern) -> Host:
    """A host that stands for all that the pattern covers: no rule can name it by itself."""
    return Host(pattern.host.replace("*", "(any)"))


class Rules:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store
        self._policies = context.policies

    def _decide(self, org: Org, scope: Scope, pattern: Pattern) -> Decision:
        return self._policies.compiled(org).policy.decide(scope.subject, _sample(pattern), pattern.port, time.time())

    def add(self, actor: Actor, org: Org, rules: Sequence[Rule], scope: Scope) -> list[Rule]:
        """Return the rules as they now stand."""
        changes = self.plan(org, rules, scope)
        # A block that replaces another may end sooner.
        loosens = any(after.effect == "allow" or (before and after.expires) for before, after in changes)
        self._commit(actor, org, changes, waits=loosens)
        stored = {_key(rule): rule for rule in self._stored(org)}
        return [stored.get(_key(rule), rule) for rule in rules]

    def plan(self, org: Org, rules: Sequence[Rule], scope: Scope) -> list[tuple[Rule | None, Rule]]:
        """Pair each rule with the one that it replaces, or raise if one could have no effect."""
        stored = {_key(rule): rule for rule in self._stored(org)}
        if len(stored.keys() | set(map(_key, rules))) > MOST_RULES:
            raise Conflict(f"an organisation has at most {MOST_RULES} rules; a wildcard can stand for many")
        for pattern in (Pattern(rule.host, rule.port) for rule in rules if rule.effect == "allow"):
            decision = self._decide(org, scope, pattern)
            if decision.outcome == "deny" and not decision.askable:
                raise Forbidden(f"{pattern} cannot be allowed: {decision.reason.replace('(any)', '*')}")
        # A rule for a time must not take a rule for good away with it when it ends.
        pairs = ((stored.get(_key(rule)), rule) for rule in rules)
        return [(before, after) for before, after in pairs if before is None or before.expires]

    def remove(
        self, actor: Actor, org: Org, scope: Scope | None, effect: Effect, patterns: Sequence[Pattern]
    ) -> list[str]:
        """With no port, every port goes; with no scope, every scope. Return notes on what is still allowed."""
        by_host: dict[str, list[Rule]] = {}
        for rule in self._policies.compiled(org).rules:
            if rule.effect == effect and (scope is None or rule.scope == scope.id):
                by_host.setdefault(rule.host, []).append(rule)
        doomed: dict[Rule, None] = {}
        for pattern in patterns:
            found = [rule for rule in by_host.get(pattern.host, []) if pattern.port in (None, rule.port)]
            if any(rule.origin == INVENTORY for rule in found):
                other = f", or override it with `appliance egress block {pattern}`" if effect == "allow" else ""
                raise Forbidden(f"{INVENTORY} pins {pattern}; change it there and run `appliance install`{other}")
            if not found:
                covering = self._still_allowed(org, scope, pattern) if effect == "allow" else None
                raise NotFound(f"there is no such rule for {pattern}; {covering or 'see `appliance egress list`'}")
            doomed |= dict.fromkeys(found)
        self._commit(actor, org, [(rule, None) for rule in doomed], waits=effect == "deny")
        notes = (self._still_allowed(org, scope, pattern) for pattern in patterns if effect == "allow")
        return list(filter(None, notes))

    def _still_allowed(self, org: Org, scope: Scope | None, pattern: Pattern) -> str | None:
        decision = self._decide(org, scope or Scope(), pattern)
        if decision.outcome != "allow":
            return None
        return f"{pattern} is still covered by: {decision.rule}; `appliance egress block {pattern}` overrides that"

    def set_preset(self, actor: Actor, org: Org, name: str, enabled: bool) -> None:
        presets, name = self._policies.presets(org), name.strip().lower()
        if name not in presets:
            raise NotFound(f"there is no preset named {name[:80]!r}: {nearest(name, list(presets))}")
        event = SettingChanged(
            **org.by(actor.name),
            key=f"egress.presets.{name}",
            member=None,
            before=str(presets[name]).lower(),
            after=str(enabled).lower(),
        )
        with self._context.journal.change([event], waits=enabled):
            self._store.put("presets", (org.id, name, enabled), "REPLACE")
            for written in self._context.config.presets[name] if enabled else ():
                host, port = parse_pattern(written)
                self._store.execute(f"DELETE FROM rules WHERE {_MATCHING}", org.id, host, port or 0, "", "omit")
            self._policies.rules_changed(org.id)
        self._context.take_effect()

    def expire(self) -> None:
        """The daemons stop honouring a rule by themselves. This clears it away, and says so in the record."""
        now = time.time()
        for (org_id,) in self._store.execute("SELECT DISTINCT org_id FROM rules WHERE expires <= ?", now):
            org = self._context.directory.org_of(org_id)
            with self._store.transaction():
                changes = [(rule, None) for rule in self._stored(org) if rule.expires and rule.expires <= now]
                with self._context.journal.change(events_for(Actor(SYSTEM), org, changes, "it expired"), waits=False):
                    self.write(org, changes)
            self._context.publisher.publish(revised=True)

    def _stored(self, org: Org) -> Iterable[Rule]:
        rules = self._policies.compiled(org).rules
        return (rule for rule in rules if rule.origin != INVENTORY and not rule.origin.startswith(PRESET))

    def _commit(self, actor: Actor, org: Org, changes: Changes, waits: bool) -> None:
        with self._context.journal.change(events_for(actor, org, changes), waits):
            self.write(org, changes)
        self._context.take_effect()

    def write(self, org: Org, changes: Changes) -> None:
        for before, after in changes:
            if after:
                self._store.put("rules", (org.id, *_key(after), after.origin, after.expires), "REPLACE")
            elif before and before.origin.startswith(PRESET):
                self._store.put("rules", (org.id, before.host, before.port or 0, "", "omit", "", None), "REPLACE")
            elif before:
                self._store.execute(f"DELETE FROM rules WHERE {_MATCHING}", org.id, *_key(before))
        self._policies.rules_changed(org.id)


def _key(rule: Rule) -> tuple[str, int, str, str]:
    return rule.host, rule.port or 0, rule.scope, rule.effect


def events_for(actor: Actor, org: Org, changes: Changes, reason: str = "") -> list[AnyEvent]:
    return [
        RuleChanged(
            **org.by(actor.name),
            reason=reason,
            pattern=str(Pattern(rule.host, rule.port)),
            before=str(before) if before else None,
            after=str(after) if after else None,
        )
        for before, after in changes
        if (rule := before or after)
    ]
