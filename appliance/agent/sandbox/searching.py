"""Searches the workspace. It runs as a process of its own, since nothing else can stop a regular expression."""

import re
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from stat import S_ISDIR

import msgspec
from pathspec import GitIgnoreSpec

from appliance.agent.executor import Match, Search
from appliance.agent.sandbox.files import Files, Folder
from appliance.agent.sandbox.places import Places
from appliance.agent.tools.text import LARGEST_FILE, decode
from appliance.errors import ApplianceError, Invalid

_LONGEST_LINE = 400


class _Globs:
    """The lines of one .gitignore, for paths below `base`."""

    def __init__(self, lines: Iterable[str], base: str = "") -> None:
        self._skip = len(base)
        self._patterns: list[tuple[re.Pattern[str], bool]] = []
        for line in lines:
            with suppress(ValueError, re.error):  # git passes over a bad line too.
                for pattern in GitIgnoreSpec.from_lines([line]).patterns:
                    if pattern.regex:
                        self._patterns.insert(0, (pattern.regex, bool(pattern.include)))
        # Most paths match nothing, which one expression finds out much sooner than many.
        sources = (re.sub(r"\(\?P<\w+>", "(?:", regex.pattern) for regex, _ in self._patterns)
        self._any = re.compile("|".join(sources))

    def verdict(self, path: str) -> bool | None:
        path = path[self._skip :]
        if self._any.search(path):
            for regex, include in self._patterns:
                # A match of a folder above does not count: the walk has already decided on that folder.
                if any(found.lastgroup is None or found.end() == len(path) for found in regex.finditer(path)):
                    return include
        return None

    def picks(self, path: str) -> bool:
        return next((include for regex, include in self._patterns if regex.search(path)), False)


def _alternatives(glob: str) -> Iterator[str]:
    if braces := re.search(r"\{([^{}]*,[^{}]*)\}", glob):
        for choice in braces[1].split(","):
            yield from _alternatives(glob[: braces.start()] + choice + glob[braces.end() :])
    else:
        yield glob.removeprefix("./")


def _text(folder: Folder, name: str) -> str:
    try:
        document = decode(folder.read(name, LARGEST_FILE))
    except OSError:
        return ""
    return document.text.replace("\r\n", "\n") if document else ""


def _rules(files: Files, base: str, name: str = ".gitignore") -> list[_Globs]:
    with suppress(OSError, ApplianceError), files.parent(base + name) as (folder, last):
        if lines := _text(folder, last).splitlines():
            return [_Globs(lines, base)]
    return []


def _walk(places: Places, folder: Folder, base: str, rules: list[_Globs]) -> Iterator[tuple[Folder, str, str]]:
    entries = folder.entries()
    if any(entry.name == ".gitignore" for entry in entries):
        rules = [_Globs(_text(folder, ".gitignore").splitlines(), base), *rules]
    here = f"{places.root.rstrip('/')}/{base}"
    may_hide = any(hidden.casefold().startswith(here.casefold()) for hidden in places.hidden)
    for entry in entries:
        if entry.name == ".git" or (may_hide and places.hides(here + entry.name)):
            continue
        is_folder = entry.is_dir(follow_symlinks=False)
        path = base + entry.name + "/" * is_folder
        if next((verdict for globs in rules if (verdict := globs.verdict(path)) is not None), False):
            continue
        if is_folder:
            with suppress(OSError), folder.enter(entry.name) as inner:
                yield from _walk(places, inner, path, rules)
        elif entry.is_file(follow_symlinks=False):
            yield folder, entry.name, path


def _candidates(places: Places, search: Search) -> Iterator[tuple[Folder, str, str]]:
    files = Files(places)
    base = "" if search.path == "." else f"{search.path}/"
    rules = _rules(files, "", ".git/info/exclude")
    for above in ["", *(base[: slash.end()] for slash in re.finditer("/", base))][:-1]:
        rules = _rules(files, above) + rules
    wanted = [*islice(_alternatives(search.glob), 256)]
    globs = _Globs(["*", *wanted] if search.glob.startswith("!") else wanted)
    with files.parent(search.path) as (folder, name):
        if not S_ISDIR(folder.stat(name).st_mode):
            yield folder, name, search.path
            return
        with folder.enter(name) as inner:
            for found in _walk(places, inner, base, rules):
                if not search.glob or globs.picks(found[2]) or (base and globs.picks(found[2][len(base) :])):
                    yield found


def matches(places: Places, search: Search) -> Iterator[Match]:
    try:
        regex = re.compile(search.pattern, re.MULTILINE | (re.IGNORECASE if search.ignore_case else 0))
    except (re.error, OverflowError) as error:
        raise Invalid(f"the pattern is not a regular expression: {error}") from None
    for folder, name, path in _candidates(places, search):
        shown = path.encode(errors="replace").decode()
        if not search.pattern:
            yield Match(shown)
            continue
        text = _text(folder, name)
        at, number = 0, 1
        while at < len(text) and (found := regex.search(text, at)):
            start = text.rfind("\n", 0, found.start()) + 1
            end = text.find("\n", found.start()) % (len(text) + 1)
            number += text.count("\n", at, start)
            if start < len(text) and (found.end() <= end or regex.search(text, start, end)):
                first = start if found.end() - start < _LONGEST_LINE else max(start, found.start() - 100)
                yield Match(shown, number, text[first : min(end, first + _LONGEST_LINE)])
            at, number = end + 1, number + 1


def main() -> None:
    places, search, seconds = msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[Places, Search, int])
    if sys.platform != "win32":  # In case the agent is killed, and so cannot end this.
        signal.alarm(seconds + 1)
    answer: list[Match] | str
    try:
        answer = [*islice(matches(places, search), search.most)]
    except ApplianceError as error:
        answer = str(error)
    except OSError as error:
        answer = f"cannot search {search.path}: {error.strerror}"
    except RecursionError:
        answer = "the pattern or the folders are nested too deeply"
    sys.stdout.buffer.write(msgspec.json.encode(answer))
