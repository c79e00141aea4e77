"""What the person who decides on a held push is shown: how each ref would change, whoever wrote the commits."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from appliance.approvals import CUT_SHORT, NAMES_ONLY
from appliance.errors import Unavailable
from appliance.git.gate import Judge
from appliance.git.protocol import ZERO, Update
from appliance.git.runner import Git

LARGEST_PATCHES = 256 << 10
LARGEST_SUMMARY = 16 << 10
REFS_SHOWN = 20
COMMITS_LISTED = 50
_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
_DIFF = ("diff-tree", "-r", "--no-renames")


class _Enough(Exception):
    pass


def _start_of(git: Git, most_bytes: int, *arguments: str, given: Iterable[str] = ()) -> str:
    try:
        with git.reading(*arguments, given=given) as output:
            text = output.read(most_bytes)
            if output.read(1):
                raise _Enough
    except _Enough:
        text = text.rpartition(b"\n")[0] + f"\n{CUT_SHORT}\n".encode()
    return text.decode(errors="replace")


def _parts(judge: Judge, update: Update, patch_bytes: int) -> Iterator[tuple[str, bool]]:
    """Each with whether it holds more than names."""
    git, (tip, kind) = judge.quarantine.git, judge.quarantine.tips[update.ref]
    yield f"== {update.ref}: {update.old} -> {update.new}\n", False
    if update.new == ZERO or kind != "commit":
        yield "It is deleted.\n" if update.new == ZERO else f"It points at a {kind}.\n", False
        return
    base = judge.fork_point(tip) if update.old == ZERO else update.old
    spans = {"gains": f"{base}..{tip}" if base else tip} | ({"loses": f"{tip}..{base}"} if update.old != ZERO else {})
    for verb, span in spans.items():
        if count := int(git.run("rev-list", "--count", span)):
            yield (
                f"Commits that it {verb}{'' if update.old != ZERO else ' over the default branch'}: {count:,}\n",
                False,
            )
            yield _start_of(git, LARGEST_SUMMARY, "log", f"-{COMMITS_LISTED}", "--format=  %h %an: %s", span), True
    yield _start_of(git, LARGEST_SUMMARY, *_DIFF, "--stat=200", base or _EMPTY_TREE, tip), False
    yield _start_of(git, patch_bytes, *_DIFF, "--patch", base or _EMPTY_TREE, tip), True


def _holds_secret(judge: Judge, text: str) -> bool:
    """Removed lines and exempt paths are shown too, and no check has looked at those."""
    unmarked = "\n".join(line[1:] for line in text.splitlines())
    texts = (text.encode(), unmarked.encode())
    with suppress(Unavailable):
        found = [each.value for _, each in judge.scanner.scan(judge.quarantine.git.job, enumerate(texts))]
        judge.secrets.update(found)
        return bool(judge.secrets)
    return True


def preview(judge: Judge) -> str:
    quarantine = judge.quarantine
    shown = sorted(quarantine.updates, key=lambda update: not judge.is_protected(update.ref))[:REFS_SHOWN]
    parts = [part for update in shown for part in _parts(judge, update, LARGEST_PATCHES // len(shown))]
    if len(quarantine.updates) > len(shown):
        parts.append((f"== and {len(quarantine.updates) - len(shown):,} more refs\n", False))
    if len(quarantine.commits) > 1:
        options = ("--stdin", "--root", "--always", "--cc", "--patch", "--pretty=medium")
        history = _start_of(quarantine.git, LARGEST_PATCHES, *_DIFF, *options, given=quarantine.commits[::-1])
        parts.append((f"== Each commit that is new to upstream\n{history}", True))
    if _holds_secret(judge, "".join(text for text, _ in parts)):
        parts = [(f"{NAMES_ONLY}\n", False), *parts]
        parts = [part for part in parts if not part[1]]
    return judge.masked("".join(text for text, _ in parts))
