"""Judging a push: first by what its grant permits, then by the gate's checks."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from appliance.config import MIB
from appliance.errors import ApplianceError, Unavailable
from appliance.git.label import LABEL_REF
from appliance.git.names import Repository
from appliance.git.protocol import BRANCHES, PUSHABLE, TAGS, ZERO, Update
from appliance.git.quarantine import Change, Quarantine
from appliance.git.secrets import PIECE_BYTES, Scanner, Secret
from appliance.git.survey import MOST_KEPT, Survey, is_workflow
from appliance.policy.git import Action, Command, Grant, Rights
from appliance.text import inert

SHOWN_PER_CHECK = 20
MOST_TIPS_CHECKED = 20
_SHORTEST_MASKED = 6
_REWRITE_IT = (
    "take it out of that commit (`git commit --amend`, or `git rebase -i`), since removing it in a later one leaves "
    "it in the history"
)


class Finding(NamedTuple):
    check: str
    action: Action
    text: str
    mend: str = ""
    output: str = ""
    """What a command printed. It is shown to the pusher and the approver, and never recorded."""

    def __str__(self) -> str:
        return f"{self.check}: {self.text}"


class Ran(NamedTuple):
    status: int
    output: str


def ref_objection(update: Update) -> str | None:
    # Without regard to case, and below it too: on some hosts either would collide with the label's ref.
    if f"{update.ref.lower()}/".startswith(f"{LABEL_REF}/"):
        return f"only the broker writes {LABEL_REF}, which holds the authorship labels"
    if not update.ref.startswith(PUSHABLE):
        return f"{inert(update.ref)} is not a branch, a tag or a note, and nothing else can be pushed"
    return None


def _short(ref: str) -> str:
    return ref.removeprefix(BRANCHES).removeprefix(TAGS)


def _rewriting(update: Update) -> str:
    return "deleting" if update.new == ZERO else "moving" if update.ref.startswith(TAGS) else "force-pushing"


def _place(change: Change) -> str:
    return f"commit {change.commit[:12]}, {change.path}"


def file_pieces(path: Path) -> Iterator[tuple[Path, bytes]]:
    with path.open("rb") as file:
        yield from ((path, piece) for piece in iter(partial(file.read, PIECE_BYTES), b""))


@dataclass
class Judge:
    quarantine: Quarantine
    repository: Repository
    grant: Grant
    rights: Rights
    scanner: Scanner
    staged: Mapping[Path, str]
    """LFS objects that wait on the host for this push, each with the blob that points to it."""
    default_branch: Callable[[], str | None]
    """Asks upstream, so it is called only where the answer matters."""
    run_command: Callable[[str, Command, str], Ran]
    """Takes a command's name, the command, and the commit to run it on."""
    secrets: set[str] = field(default_factory=set)
    touches_workflows: bool = False

    def findings(self) -> list[Finding]:
        gate = self.rights.gate
        survey = Survey(self.quarantine, self.rights.rules if gate else None, list(self._moved_branches()))
        self.touches_workflows = survey.touches_workflows()
        found = _capped(self._beyond_grant(survey))
        checks = {
            "secrets": self._secrets,
            "branches": self._branches,
            "force": self._forced,
            "paths": self._paths,
            "size": self._sizes,
            "commands": self._commands,
        }
        for name, action in gate.actions.items() if gate else ():
            if name == "commands" and any(each.action == "block" for each in found):
                continue
            try:
                found += _capped(checks[name](survey, partial(Finding, name, action)))
            except (ApplianceError, OSError) as error:
                self.quarantine.git.job.check()
                found.append(Finding(name, "block", f"the check could not be completed: {error}", "push again"))
        if gate and gate.second_person:
            found.append(Finding("profile", "hold", "under the strict profile, a second person approves every push"))
        return [each._replace(text=inert(self.masked(each.text)), output=self.masked(each.output)) for each in found]

    def masked(self, text: str) -> str:
        """A file's name or a command's output may hold a secret too."""
        for line in (line for secret in self.secrets for line in secret.splitlines()) if text else ():
            text = text.replace(line, "[secret]") if len(line) >= _SHORTEST_MASKED else text
        return text

    def fork_point(self, commit: str) -> str | None:
        """Where it left the default branch, or that branch's tip if it never was on it."""
        default = self.quarantine.upstream.get(self.default_branch() or "")
        return default and (self.quarantine.merge_base(default, commit) or default)

    def _moved_branches(self) -> Iterator[Update]:
        """A new protected branch counts as moved from the default one."""
        for update in self.quarantine.updates:
            if update.ref.startswith(BRANCHES) and ZERO not in update:
                yield update
            elif (
                update.old == ZERO != update.new
                and self.is_protected(update.ref)
                and (base := self.fork_point(update.new))
            ):
                yield update._replace(old=base)

    def _beyond_grant(self, survey: Survey) -> Iterator[Finding]:
        refuse = partial(Finding, "grant", "block")
        for update in () if self.grant.rewrite else self.quarantine.rewritten:
            kind = "tag" if update.ref.startswith(TAGS) else "default branch" if self._is_default(update.ref) else None
            if kind:
                text = f"{_rewriting(update)} the {kind} {_short(update.ref)} needs a grant of its own"
                yield refuse(text, self.rights.mend(self.repository, Grant(True, rewrite=True)))
        for change in () if self.grant.workflows else self._watched_changes(survey, is_workflow):
            text = f"{_place(change)}: changing CI workflows needs a grant of its own"
            yield refuse(text, self.rights.mend(self.repository, Grant(True, workflows=True)))

    def _is_default(self, ref: str) -> bool:
        return ref.startswith(BRANCHES) and ref == self.default_branch()

    def is_protected(self, ref: str) -> bool:
        patterns = self.rights.rules.branches
        return ref.startswith(BRANCHES) and any(fnmatchcase(ref.removeprefix(BRANCHES), each) for each in patterns)

    def _watched_changes(self, survey: Survey, wanted: Callable[[str], bool]) -> Iterator[Change]:
        """Any branch may catch up with what upstream has. For the default or a protected one, that is a change."""
        yield from (change for change in survey.watched.values() if wanted(change.path))
        for ref, changes in survey.arriving.items():
            arriving = [change for change in changes.values() if wanted(change.path)]
            if arriving and (self.is_protected(ref) or self._is_default(ref)):
                yield from arriving

    def _branches(self, _: Survey, finding: Callable[..., Finding]) -> Iterator[Finding]:
        for update in self.quarantine.updates:
            if self.is_protected(update.ref):
                text = f"{_short(update.ref)} is a protected branch"
                yield finding(text, "push to another branch, and open a pull request")

    def _forced(self, _: Survey, finding: Callable[..., Finding]) -> Iterator[Finding]:
        for update in self.quarantine.rewritten:
            if update.new != ZERO:
                text = f"{_rewriting(update)} {_short(update.ref)} drops {update.old[:12]}"
                yield finding(text, "add commits on top of it instead, or push under a new name")

    def _paths(self, survey: Survey, finding: Callable[..., Finding]) -> Iterator[Finding]:
        for change in self._watched_changes(survey, bool):
            yield finding(f"{_place(change)}: this path is watched", "leave that change out of the push")

    def _sizes(self, survey: Survey, finding: Callable[..., Finding]) -> Iterator[Finding]:
        limit = self.rights.gate.largest_file if self.rights.gate else None
        for name, (kind, size) in self.quarantine.objects.items():
            if limit is not None and kind == "blob" and size > limit:
                text = f"{self._where(survey, name)}: {size / MIB:.1f} MB is over the limit of {limit / MIB:g} MB"
                yield finding(text, "keep it in Git LFS (`git lfs migrate import`), or take it out of the commit")

    def _where(self, survey: Survey, name: str) -> str:
        if name in survey.places:
            return _place(survey.places[name])
        kind = self.quarantine.objects[name][0]
        return {"commit": "the text of commit", "tree": "a file name in tree"}.get(kind, kind) + f" {name[:12]}"

    def _secrets(self, survey: Survey, finding: Callable[..., Finding]) -> Iterator[Finding]:
        git, places = self.quarantine.git, survey.places

        def scanned(name: str) -> bool:
            return name not in places or not survey.unscanned(places[name].path)

        def in_objects(names: list[str]) -> Iterator[tuple[str, Secret]]:
            return ((names[at], secret) for at, secret in self.scanner.scan(git.job, git.contents(names, PIECE_BYTES)))

        def everywhere() -> Iterator[tuple[str, Secret]]:
            yield from in_objects(list(filter(scanned, self.quarantine.objects)))
            for path, pointer in self.staged.items():
                for _, secret in self.scanner.scan(git.job, file_pieces(path)) if scanned(pointer) else ():
                    yield pointer, secret

        order = {commit: position for position, commit in enumerate(self.quarantine.commits)}
        found: dict[tuple[str, str], tuple[int, str, Secret]] = {}
        for name, secret in everywhere():
            self.secrets.add(secret.value)
            place = places.get(name)
            key, rank = (secret.value, place.path if place else ""), order.get(place.commit if place else name, 0)
            if key not in found or rank < found[key][0]:
                found[key] = (rank, name, secret)
            if len(found) > MOST_KEPT:
                yield finding(f"there are over {MOST_KEPT:,} secrets, so the scan stopped", _REWRITE_IT)
                break
        # What the upstream version of a file holds has leaked already, and would stop every later edit of it.
        earlier = {each for _, name, _ in found.values() if name in places for each in places[name].earlier}
        upstream = list(earlier - self.quarantine.objects.keys() - {ZERO})
        leaked = {secret.value for _, secret in in_objects(upstream)} if upstream else set()
        for _, name, secret in sorted(found.values(), key=lambda each: (each[0], each[2].line)):
            if secret.value not in leaked:
                yield finding(f"{self._where(survey, name)}, line {secret.line}: a secret ({secret.kind})", _REWRITE_IT)

    def _commands(self, _: Survey, finding: Callable[..., Finding]) -> Iterator[Finding]:
        pushed = (
            each.ref for each in self.quarantine.updates if each.new != ZERO and each.ref.startswith((BRANCHES, TAGS))
        )
        commits = dict.fromkeys(tip for tip, kind in map(self.quarantine.tips.__getitem__, pushed) if kind == "commit")
        if self.rights.rules.commands and len(commits) > MOST_TIPS_CHECKED:
            raise Unavailable(f"commands run on at most {MOST_TIPS_CHECKED} branches and tags in one push")
        for commit in commits:
            for name, command in self.rights.rules.commands.items():
                ran = self.run_command(name, command, commit)
                if ran.status:
                    text = f"commit {commit[:12]}: {name} ended with status {ran.status}"
                    failed = finding(text, f"fix what it reports; it runs `{command.line}`", ran.output)
                    # The shell's statuses for a command that could not be run, or was killed.
                    yield failed._replace(action="block") if ran.status >= 126 else failed


def _capped(findings: Iterator[Finding]) -> list[Finding]:
    shown, rest = list(islice(findings, SHOWN_PER_CHECK)), list(findings)
    worst = next((each for each in rest if each.action == "block"), rest[0]) if rest else None
    return [*shown, worst._replace(text=f"and {len(rest):,} more", output="")] if worst else shown
