"""Which repositories a workspace may fetch and push, and what the gate asks of a push."""

import shlex
from hashlib import sha256
from typing import Literal, Self

import msgspec

from appliance.errors import Forbidden
from appliance.git.names import GITHUB, Repository, shortened
from appliance.policy.egress import Subject

Action = Literal["warn", "hold", "block"]
CHECKS = ("secrets", "branches", "force", "paths", "size", "commands")


class Grant(msgspec.Struct, frozen=True):
    write: bool = False
    rewrite: bool = False
    """To force or delete the default branch, and to move or delete a tag."""
    workflows: bool = False

    def __or__(self, other: "Grant") -> "Grant":
        return Grant(self.write or other.write, self.rewrite or other.rewrite, self.workflows or other.workflows)

    def __str__(self) -> str:
        return ", ".join(name for name in self.__struct_fields__ if getattr(self, name)) or "read"


class Binding(msgspec.Struct, frozen=True):
    id: str
    github_id: int | None
    """The owner's number on GitHub, since its name can pass to a stranger. None on a token-based host."""


class Command(msgspec.Struct, frozen=True):
    line: str
    seconds: float


class GateRules(msgspec.Struct, frozen=True):
    branches: list[str] = []
    paths: list[str] = []
    unscanned: list[str] = []
    commands: dict[str, Command] = {}


class Gate(msgspec.Struct, frozen=True):
    actions: dict[str, Action]
    """By check. One that is off is left out."""
    largest_file: int | None
    second_person: bool


class MemberPolicy(msgspec.Struct, frozen=True):
    grants: dict[str, Grant]
    gate: Gate | None
    mounted_token: bool


class GitPolicy(msgspec.Struct, frozen=True):
    """An organisation's, as control sends it."""

    bindings: dict[str, Binding]
    """By HOST/OWNER."""
    grants: dict[str, Grant]
    rules: GateRules
    members: dict[str, MemberPolicy]
    """By the id of each workspace's owner; the operator's is empty."""
    throwaways: list[str]
    builders: list[str] = []
    """These have no grant at all: what they make is shared with members who may have none."""


class Rights(msgspec.Struct, frozen=True):
    """One workspace's."""

    bindings: dict[str, Binding]
    grants: dict[str, Grant]
    gate: Gate | None
    rules: GateRules
    mounted_token: bool
    member: str = ""
    """The owner's email. The operator has none."""

    @classmethod
    def of(cls, policy: GitPolicy, subject: Subject) -> Self:
        member, throwaway = policy.members[subject.member_id], subject.workspace_id in policy.throwaways
        grants = {
            name: Grant() if throwaway else policy.grants.get(name, Grant()) | member.grants.get(name, Grant())
            for name in policy.grants.keys() | member.grants.keys()
            if subject.workspace_id not in policy.builders
        }
        email = subject.actor if subject.member_id else ""
        mounted_token = member.mounted_token and not (throwaway or subject.computer)
        return cls(policy.bindings, grants, member.gate, policy.rules, mounted_token, email)

    def version(self) -> str:
        return "sha256:" + sha256(msgspec.json.encode(self, order="sorted")).hexdigest()

    def hosts(self) -> set[str]:
        return {GITHUB, *(account.partition("/")[0] for account in self.bindings)}

    def github_hosts(self) -> set[str]:
        return {
            GITHUB,
            *(name.partition("/")[0] for name, bound in self.bindings.items() if bound.github_id is not None),
        }

    def granted_in(self, account: str, write: bool = False) -> tuple[str, ...]:
        prefix = f"{account}/"
        fitting = (name for name, grant in self.grants.items() if name.startswith(prefix) and grant.write >= write)
        return tuple(sorted(name.removeprefix(prefix) for name in fitting))

    def to_read(self, repository: Repository) -> Binding | None:
        """Whose credential to spend. With None it is fetched as any stranger would fetch it."""
        if repository.host not in self.hosts():
            raise Forbidden(f"{repository.host} is not one of this organisation's git hosts")
        return self.bindings.get(repository.account) if str(repository) in self.grants else None

    def to_write(self, repository: Repository) -> tuple[Binding, Grant]:
        binding = self.to_read(repository)
        if binding is None:
            raise Forbidden(self.why_not_granted(repository))
        grant = self.grants[str(repository)]
        if not grant.write:
            raise Forbidden(f"{repository.short} is granted read-only; {self.mend(repository, Grant(True))}")
        return binding, grant

    def why_not_granted(self, repository: Repository) -> str:
        """The same whether or not it exists, and whoever else has it."""
        if repository.account in self.bindings:
            return f"{repository.short} is not granted to you; {self.mend(repository, Grant(True))}"
        owner = shortened(repository.account)
        return (
            f"{repository.short} is not granted to you, and {owner} is not one of this organisation's repository "
            f"owners; the operator can make it one with `appliance repo bind {owner}`"
        )

    def mend(self, repository: Repository, wanted: Grant) -> str:
        """A command that gives this member that much more, takes nothing away, and opens nothing to others."""
        grant = self.grants.get(str(repository), Grant()) | wanted
        options = [f"--member {shlex.quote(self.member)}"] * bool(self.member)
        options += ["--rewrite"] * grant.rewrite + ["--workflows"] * grant.workflows
        return f"an admin can change that with `{' '.join(['appliance repo grant', repository.short, *options])}`"
