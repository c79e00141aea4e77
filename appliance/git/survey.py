"""One pass over the files that a push changes, keeping only what the checks need."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import chain

from pathspec import GitIgnoreSpec

from appliance.git.protocol import Update
from appliance.git.quarantine import Change, Quarantine
from appliance.policy.git import GateRules

# What a git host runs by itself. The folders are named too, since a link or a submodule could replace one.
_WORKFLOW = re.compile(r"\.(github|gitea|forgejo)(/workflows(/.*)?)?|\.gitlab-ci\.ya?ml", re.IGNORECASE | re.DOTALL)
ALWAYS_WATCHED = ("/.github/actions/", "/.circleci/", "/.buildkite/", "/.gitlab/ci/", "Jenkinsfile", "CODEOWNERS")
_LFS_POINTER = re.compile(rb"^oid sha256:([0-9a-f]{64})\r?$", re.MULTILINE)
_LARGEST_POINTER = 1024
MOST_KEPT = 1000


@lru_cache(256)
def matcher(patterns: tuple[str, ...], ignoring_case: bool) -> Callable[[str], bool]:
    """Patterns are those of .gitignore."""
    fold = str.lower if ignoring_case else str
    spec = GitIgnoreSpec.from_lines(map(fold, patterns))
    return lru_cache(1 << 14)(lambda path: spec.match_file(fold(path).replace("\n", "?")))


def is_workflow(path: str) -> bool:
    return bool(_WORKFLOW.fullmatch(path))


class Survey:
    def __init__(self, quarantine: Quarantine, rules: GateRules | None, moved: Sequence[Update]) -> None:
        """With no rules, as when the gate is off, only workflows are looked for."""
        self._quarantine = quarantine
        self._listed = matcher((*rules.paths, *ALWAYS_WATCHED), True) if rules else None
        self.unscanned = matcher(tuple(rules.unscanned) if rules else (), False)
        self.places: dict[str, Change] = {}
        """Where each new blob first appears; at a path that is scanned, if it ever is at one."""
        self.watched = self._watched(self._placed(quarantine.changes()) if rules else quarantine.changes())
        by_ref: dict[str, list[Change]] = {}
        for update, change in quarantine.net_changes(moved):
            if change.path not in self.watched and self._is_watched(change.path):
                by_ref.setdefault(update.ref, []).append(change)
        self.arriving = {ref: self._watched(changes) for ref, changes in by_ref.items()}
        """By branch: what it gets from commits that are upstream already, as by a merge or a fast-forward."""

    def _is_watched(self, path: str) -> bool:
        # A watched folder may be a submodule or a link.
        return is_workflow(path) or bool(self._listed and (self._listed(path) or self._listed(f"{path}/")))

    def _placed(self, changes: Iterable[Change]) -> Iterable[Change]:
        for change in changes:
            if change.blob in self._quarantine.objects:
                first = self.places.setdefault(change.blob, change)
                if first is not change and self.unscanned(first.path) and not self.unscanned(change.path):
                    self.places[change.blob] = change
            yield change

    def _watched(self, changes: Iterable[Change]) -> dict[str, Change]:
        """Capped apart, so that no number of other paths can crowd a workflow out."""
        workflows: dict[str, Change] = {}
        others: dict[str, Change] = {}
        for change in changes:
            if self._is_watched(change.path):
                kept = workflows if is_workflow(change.path) else others
                if len(kept) < MOST_KEPT:
                    kept.setdefault(change.path, change)
        return workflows | others

    def touches_workflows(self) -> bool:
        return any(map(is_workflow, chain(self.watched, *self.arriving.values())))


def lfs_pointers(quarantine: Quarantine, among: Sequence[str]) -> dict[str, str]:
    """For each of these LFS objects that a new blob points to, that blob."""
    small = [name for name, (kind, size) in quarantine.objects.items() if kind == "blob" and size <= _LARGEST_POINTER]
    found = {}
    for position, content in quarantine.git.contents(small, _LARGEST_POINTER) if among else ():
        if pointer := _LFS_POINTER.search(content):
            found[pointer[1].decode()] = small[position]
    return {name: found[name] for name in among if name in found}
