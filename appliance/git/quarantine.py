"""A push in a throwaway repository that borrows the mirror's objects: what is new in it, and what it changes."""

import struct
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import IO, NamedTuple

from appliance.errors import Invalid, Unavailable
from appliance.git.label import LABEL_REF
from appliance.git.protocol import TAGS, ZERO, Update, to_text
from appliance.git.runner import Git, GitFailed

MOST_OBJECTS = 1_000_000
MOST_CHANGES = 5_000_000
LONGEST_PATH = 1 << 16

# Harmless slips that old, real histories hold. All else that `git fsck` finds is refused.
_TOLERATED = ",".join(
    f"{slip}=ignore"
    for slip in ("zeroPaddedFilemode", "badFilemode", "badTimezone", "badDate", "zeroPaddedDate", "badEmail", "badName",
                 "missingEmail", "missingTaggerEntry", "missingNameBeforeEmail", "missingSpaceBeforeEmail",
                 "missingSpaceBeforeDate")
)  # fmt: skip
_DIFF = ("diff-tree", "--stdin", "-r", "-z", "--raw", "--no-abbrev", "--no-renames", "--always")


class Change(NamedTuple):
    commit: str
    path: str
    blob: str
    earlier: tuple[str, ...]
    """What each parent has at that path."""


def _fields(output: IO[bytes]) -> Iterator[str]:
    unfinished = b""
    while data := output.read(1 << 16):
        *whole, unfinished = (unfinished + data).split(b"\0")
        if len(unfinished) > LONGEST_PATH:
            raise Invalid(f"a path in this push is longer than {LONGEST_PATH} bytes")
        yield from map(to_text, whole)


def _note_path(object_id: str) -> str:
    """One level of folders, always. Upstream reads every tree of the notes at each push, so they must stay few."""
    return f"{object_id[:2]}/{object_id[2:]}"


class Quarantine:
    def __init__(self, git: Git, updates: Sequence[Update]) -> None:
        self.git = git
        self.updates = updates
        self.upstream: Mapping[str, str] = {}
        self.objects: dict[str, tuple[str, int]] = {}
        """The kind and size of all that upstream's refs do not reach yet. Nothing else is ever forwarded."""
        self.commits: list[str] = []
        """The new ones, parents first."""
        self.tips: dict[str, tuple[str, str]] = {}
        """By ref: the id and kind of what it leads to, through any tags. For a deletion, what it led to."""
        self.rewritten: list[Update] = []
        """Deletions, moved tags, and updates that drop commits."""
        self._listing = git.folder / "listing"

    def take(self, pack: IO[bytes], upstream: Mapping[str, str]) -> None:
        """The mirror must hold all that upstream's refs reach."""
        self.upstream = upstream
        pack.seek(0)
        header = pack.read(12)
        if len(header) == 12 and struct.unpack("!8xI", header)[0] > MOST_OBJECTS:
            raise Invalid(f"a push may hold at most {MOST_OBJECTS:,} objects; push older commits first")
        try:
            if header:
                self.git.run("index-pack", "--stdin", "--fix-thin", f"--strict={_TOLERATED}", given=pack)
            with self._listing.open("wb") as listing:
                listing.writelines(
                    self._list([update.new for update in self.updates if update.new != ZERO], {*upstream.values()})
                )
        except GitFailed as error:
            raise Invalid(
                f"the push is damaged, or needs objects that upstream lacks ({error}); "
                "`git fsck` shows damage, and in a shallow clone `git fetch --unshallow` helps"
            ) from None
        self._describe()
        self.rewritten = list(filter(self._rewrites, self.updates))

    def _list(self, wanted: Iterable[str], had: Iterable[str]) -> Iterator[bytes]:
        """As `pack-objects` reads them: first the commits to take deltas against, after a dash, then the objects."""
        revisions = [*wanted, *(f"^{each}" for each in had)]
        arguments = ("rev-list", "--objects-edge", "--topo-order", "--reverse", "--stdin")
        with self.git.reading(*arguments, given=revisions) as output:
            # The end of a path is all that it uses, to find like files.
            yield from (line[:41] + line[41:][-200:] for line in output)

    def _described(self, names: Iterable[str]) -> Iterator[tuple[str, str, int]]:
        for found in self.git.describe(names):
            if found is None:
                raise Invalid("the push names an object that neither it nor upstream holds")
            yield found

    def _describe(self) -> None:
        tips = [f"{update.old if update.new == ZERO else update.new}^{{}}" for update in self.updates]
        with self._listing.open("rb") as listing:
            found = self._described(chain(tips, (line[:40].decode() for line in listing if line[:1] != b"-")))
            self.tips = {update.ref: tip[:2] for update, tip in zip(self.updates, found, strict=False)}
            self.objects = {object_id: (sys.intern(kind), size) for object_id, kind, size in found}
        self.commits = [object_id for object_id, (kind, _) in self.objects.items() if kind == "commit"]
        for update in self.updates:
            if (
                update.new != ZERO
                and not update.ref.startswith(TAGS)
                and self.tips[update.ref] != (update.new, "commit")
            ):
                raise Invalid(f"{update.ref!a} must point at a commit")

    def _rewrites(self, update: Update) -> bool:
        if update.old in (ZERO, update.new):
            return False
        return (
            update.new == ZERO or update.ref.startswith(TAGS) or self.merge_base(update.old, update.new) != update.old
        )

    def changes(self) -> Iterator[Change]:
        """Of every new commit. A merge changes only what differs from all its parents."""
        return (change for _, change in self._changes(self.commits, "-c", "--root"))

    def merge_base(self, one: str, other: str) -> str | None:
        try:
            return self.git.run("merge-base", one, other).decode().strip()
        except GitFailed as error:
            if error.exit_status != 1:
                raise
            return None

    def net_changes(self, moved: Sequence[Update]) -> Iterator[tuple[Update, Change]]:
        """From one commit to another, both of which upstream may have had for long."""
        for position, change in self._changes([f"{update.new} {update.old}" for update in moved]):
            yield moved[position], change

    def _changes(self, compared: Sequence[str], *options: str) -> Iterator[tuple[int, Change]]:
        if not compared:
            return
        with self.git.reading(*_DIFF, *options, given=compared) as output:
            fields, position = _fields(output), -1
            for count, field in enumerate(fields):
                if count > MOST_CHANGES:
                    raise Invalid(f"a push may change at most {MOST_CHANGES:,} files in all; push older commits first")
                if not field.startswith(":"):
                    position += 1
                    if field != compared[position][:40]:
                        raise Unavailable("git did not compare every commit in turn")
                    continue
                words = field.split()
                *earlier, blob = words[len(words) // 2 : -1]
                yield position, Change(compared[position][:40], next(fields), blob, tuple(earlier))

    def write_labels(self, parent: str | None, labels: Sequence[tuple[list[str], bytes]], when: int) -> str:
        """Commit each label as the note of its subjects, after what that note already holds. Return the commit."""
        paths = [(_note_path(subject), mark) for mark, (subjects, _) in enumerate(labels, 2) for subject in subjects]
        names = [f"{parent}:{path}" for path, _ in paths] if parent else []
        with self.git.scratch() as script:
            for mark, (_, label) in enumerate(labels, 2):
                script.write(b"blob\nmark :%d\ndata %d\n%s\n" % (mark, len(label), label))
            script.write(f"commit {LABEL_REF}\nmark :1\ncommitter appliance <> {when} +0000\n".encode())
            script.write(b"data 13\nLabel a push\n" + (f"from {parent}\n".encode() if parent else b""))
            script.writelines(f"M 100644 :{mark} {path}\n".encode() for path, mark in paths)
            for position, earlier in self.git.contents(names, piece=1 << 30) if names else ():
                path, mark = paths[position]
                note = earlier.removesuffix(b"\n") + b"\n" + labels[mark - 2][1]
                script.write(b"M 100644 inline %s\ndata %d\n%s\n" % (path.encode(), len(note), note))
            script.write(b"\nget-mark :1\n")
            return self.git.run("fast-import", "--quiet", "--force", given=script).decode().strip()

    def _list_label(self, label: Update) -> Iterator[bytes]:
        """From a diff, since `rev-list` would read all the notes that came before."""
        arguments = ("diff-tree", "-r", "-t", "--root", "--always", "--no-abbrev", "--no-renames", "--format=%T")
        tree, *changes = filter(None, self.git.run(*arguments, label.new).splitlines())
        if label.old != ZERO:
            yield f"-{label.old}\n".encode()
        yield b"%s\n%s \n" % (label.new.encode(), tree)
        yield from (b"%s %s\n" % (words[3], words[5]) for words in map(bytes.split, changes))

    def write_pack(self, target: IO[bytes], label: Update) -> None:
        """The objects that were listed, and the label's. The pack that the client sent is never passed on."""
        with self.git.scratch() as listing, self._listing.open("rb") as judged:
            listing.writelines(chain(self._list_label(label), judged))
            self.git.write(target, "pack-objects", "--stdout", "--quiet", "--delta-base-offset", given=listing)

    def write_snapshot(self, target: IO[bytes], commit: str) -> None:
        """One commit and its tree. An archive would leave out whatever the push's own attributes say."""
        listing = self.git.run("rev-list", "--objects", "--no-object-names", "--no-walk", commit).decode().split()
        self.git.write(target, "pack-objects", "--stdout", "--quiet", "--window=0", given=listing)
