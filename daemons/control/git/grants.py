"""An admin's part: granting repositories, and the lists that the gate checks against."""

import re
from collections.abc import Sequence
from typing import Literal

from appliance.audit.events.git import GitPolicyChanged
from appliance.errors import Conflict, Forbidden, Invalid, NotFound
from appliance.git.names import Repository, shortened
from appliance.git.protocol import BRANCHES
from appliance.git.survey import matcher
from appliance.names import parse_name
from appliance.policy.git import Command, Grant
from daemons.control.context import Context
from daemons.control.directory import ANY_ORG, Actor, Member, Org
from daemons.control.git.hosts import GitHosts
from daemons.control.git.policy import BindingRow

RuleKind = Literal["branch", "path", "unscanned", "command"]
MOST_RULES = 1000
LONGEST_PATTERN = 500
_NEVER_MATCHES = {"path": re.compile(r"^[!#]|\\|\{.*,.*\}|//"), "branch": re.compile(r"^(!|#|/|origin/)|/$|[\\ ~^:,{]")}
_WITHOUT = "DELETE FROM git_grants WHERE binding_id = ? AND name = ? AND member_id IS ?"


def parse_rule_name(kind: RuleKind, text: str) -> str:
    if kind == "command":
        return parse_name(text, "command")
    pattern = text.strip().removeprefix(BRANCHES) if kind == "branch" else re.sub(r"^\./", "/", text.strip())
    if not pattern or len(pattern) > LONGEST_PATTERN or not pattern.isprintable():
        raise Invalid(f"a pattern is one line of up to {LONGEST_PATTERN} characters")
    if _NEVER_MATCHES["branch" if kind == "branch" else "path"].search(pattern):
        example = "main or 'release/*'" if kind == "branch" else "infra/ or '*.yml'"
        raise Invalid(f"{pattern!r} would not match what it seems to: give one pattern at a time, like {example}")
    try:
        matcher((pattern,), False)
    except ValueError:
        raise Invalid(f"{pattern!r} is not a pattern; write it as in .gitignore") from None
    return pattern


class Grants:
    def __init__(self, context: Context, hosts: GitHosts) -> None:
        self._context = context
        self._store = context.store
        self._hosts = hosts

    def org_of(self, org_name: str, repositories: Sequence[Repository]) -> Org:
        """With no organisation named, the one that the first is bound to."""
        directory, first = self._context.directory, self._hosts.binding(*repositories[0][:2])
        if first is None:
            raise self._unbound(repositories[0], "any organisation" if org_name == ANY_ORG else org_name)
        return directory.org_of(first.org_id) if org_name == ANY_ORG else directory.org(org_name)

    @staticmethod
    def _unbound(repository: Repository, to: str) -> Forbidden:
        owner = shortened(repository.account)
        return Forbidden(f"{owner} is not bound to {to}; the operator does that with `appliance repo bind {owner}`")

    def _binding(self, org: Org, repository: Repository) -> BindingRow:
        row = self._hosts.binding(repository.host, repository.owner)
        if row is None or row.org_id != org.id:
            raise self._unbound(repository, org.name)
        return row

    def grant(
        self, actor: Actor, org: Org, repositories: Sequence[Repository], member: Member | None, grant: Grant
    ) -> None:
        """It replaces the grant that stood for the same people."""
        member_id, email = (member.id, member.email) if member else (None, None)
        held = {row.repository: row.grant for row in self._context.git.grants(org) if row.member_id == member_id}
        changed = {each: self._binding(org, each) for each in repositories if held.get(each) != grant}
        events = [
            GitPolicyChanged(
                **org.by(actor.name),
                subject=str(each),
                member=email,
                before=(each in held and str(held[each])) or None,
                after=str(grant),
            )
            for each in changed
        ]
        with self._context.journal.change(
            events, waits=any(held.get(e) != held.get(e, grant) | grant for e in changed)
        ):
            for each, binding in changed.items():
                if self._binding(org, each) != binding:
                    raise Conflict(f"{each.account} was bound again meanwhile; try again")
                self._store.execute(_WITHOUT, binding.id, each.name, member_id)
                self._store.put(
                    "git_grants", (binding.id, each.name, member_id, grant.write, grant.rewrite, grant.workflows)
                )
        self._context.take_effect()

    def revoke(self, actor: Actor, org: Org, repositories: Sequence[Repository], member: Member | None) -> None:
        """With no member, every grant of them goes, each member's too."""
        emails = {each.id: each.email for each in self._context.directory.members(org)}
        rows = [
            row
            for row in self._context.git.grants(org)
            if row.repository in repositories and (member is None or row.member_id == member.id)
        ]
        for each in set(repositories) - {row.repository for row in rows}:
            whom = f" to {member.email} in particular" if member else ""
            raise NotFound(f"{each.short} is not granted{whom}; see `appliance repo list`")
        events = [
            GitPolicyChanged(
                **org.by(actor.name),
                subject=str(row.repository),
                member=emails.get(row.member_id or ""),
                before=str(row.grant),
                after=None,
            )
            for row in rows
        ]
        with self._context.journal.change(events, waits=False):
            for row in rows:
                self._store.execute(_WITHOUT, self._binding(org, row.repository).id, row.repository.name, row.member_id)
        self._context.take_effect()

    def set_rule(
        self, actor: Actor, org: Org, kind: RuleKind, name: str, present: bool, command: Command | None
    ) -> None:
        def described(line: str | None, seconds: float | None) -> str:
            return f"{line} (at most {seconds:g} s)" if line else "listed"

        where, key = "FROM gate_rules WHERE org_id = ? AND kind = ? AND name = ?", (org.id, kind, name)
        before = next((described(*row) for row in self._store.execute(f"SELECT command, seconds {where}", *key)), None)
        row = (command.line, command.seconds) if command else (None, None)
        if not (present or before):
            raise NotFound(f"the gate has no {kind} {name}; see `appliance gate show`")
        if not before and self._store.value("SELECT count(*) FROM gate_rules WHERE org_id = ?", org.id) >= MOST_RULES:
            raise Conflict(f"the gate has {MOST_RULES} rules, which is the limit")
        after = described(*row) if present else None
        events = [GitPolicyChanged(**org.by(actor.name), subject=f"gate {kind} {name}", before=before, after=after)]
        loosens = present if kind == "unscanned" else bool(before)
        with self._context.journal.change(events if before != after else [], waits=loosens):
            self._store.execute(f"DELETE {where}", *key)
            if present:
                self._store.put("gate_rules", (*key, *row))
        self._context.take_effect()
