"""Text as people save it: any common encoding, and any mix of line endings, both of which a change keeps."""

import codecs
import re
from collections.abc import Sequence

from msgspec import Struct

from appliance.errors import Invalid

LARGEST_FILE = 32 << 20
_LONGEST_COMPARISON = 4000
_CONTEXT = 3
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_CR_LINE = re.compile(r"[^\r]*\r|[^\r]+")

Run = tuple[int, int, int]
"""Where equal lines start in the old text and in the new, and how many they are."""


class Document(Struct, frozen=True):
    text: str = ""
    encoding: str = "utf-8"
    mark: bytes = b""

    @property
    def ending(self) -> str:
        """The commonest line ending."""
        if "\n" not in self.text:
            return "\r" if "\r" in self.text else "\n"
        return "\r\n" if 2 * self.text.count("\r\n") > self.text.count("\n") else "\n"

    @property
    def lines(self) -> list[str]:
        """Each with its ending."""
        return (_CR_LINE if self.ending == "\r" else _LINE).findall(self.text)

    def encode(self, text: str, path: str) -> bytes:
        try:
            return self.mark + (text.removeprefix("\ufeff") if self.mark else text).encode(self.encoding)
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise Invalid(f"{path} is saved as {self.encoding}, which cannot hold {character!a}") from None


def decode(content: bytes) -> Document | None:
    """None if it is not text."""
    mark, marked = next((known for known in _MARKS if content.startswith(known[0])), (b"", ""))
    for encoding in [marked] if marked else _likely_encodings(content):
        try:
            text = content[len(mark) :].decode(encoding)
        except UnicodeDecodeError:
            continue
        return None if "\0" in text else Document(text, encoding, mark)
    return None


def _likely_encodings(content: bytes) -> list[str]:
    if b"\0" not in content:
        return ["utf-8", "cp1252", "latin-1"]
    even, odd = content[:4096:2], content[1:4096:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if 2 * high.count(0) > len(high) and 16 * sum(byte < 9 for byte in low) < len(low):
            return [encoding]
    return []


def document(content: bytes, path: str) -> Document:
    if (found := decode(content)) is None:
        raise Invalid(f"{path} is not a text file")
    return found


def split(text: str) -> list[str]:
    return _LINE.findall(text)


def bare(line: str) -> str:
    return line.removesuffix("\n").removesuffix("\r")


def ending_of(line: str) -> str:
    return line[len(bare(line)) :]


def _equal_runs(old: Sequence[str], new: Sequence[str]) -> list[Run]:
    """From a run at the start of both to one at the end of both, either of which may be empty."""
    from difflib import SequenceMatcher

    shorter = min(len(old), len(new))
    head = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    tail = next((n for n in range(shorter - head) if old[-1 - n] != new[-1 - n]), shorter - head)
    was, now = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(was), len(now)) <= _LONGEST_COMPARISON:
        middle = [(a, b, size) for a, b, size in SequenceMatcher(None, was, now).get_matching_blocks()[:-1]]
    else:  # Comparing takes quadratic time, so only lines that stayed in place are found.
        middle = [(n, n, 1) for n in range(min(len(was), len(now))) if was[n] == now[n]]
    return [(0, 0, head), *((head + a, head + b, n) for a, b, n in middle), (len(old) - tail, len(new) - tail, tail)]


def with_endings(text: str, old: Sequence[str], usual: str) -> str:
    """`text`, in which a line that stays keeps its ending, and a new one takes that of the line it replaces."""
    new = split(text)
    endings = [ending_of(line) or usual for line in old] or [usual]
    chosen: list[str] = []
    if len(set(endings)) == 1:
        chosen = endings[:1] * len(new)
    else:
        passed = 0
        for a, b, size in _equal_runs([*map(bare, old)], [*map(bare, new)]):
            chosen += [endings[max(0, min(passed + n, a - 1))] for n in range(b - len(chosen))] + endings[a : a + size]
            passed = a + size
    return "".join(bare(line) + end if line.endswith("\n") else line for line, end in zip(new, chosen, strict=True))


def difference(old: Sequence[str], new: Sequence[str]) -> str:
    """The hunks of a unified diff."""
    hunks: list[list[tuple[int, int, int, int]]] = []
    was = now = 0
    for a, b, size in _equal_runs(old, new):
        if (a, b) != (was, now):
            if not hunks or was - hunks[-1][-1][1] > 2 * _CONTEXT:
                hunks.append([])
            hunks[-1].append((was, a, now, b))
        was, now = a + size, b + size
    shown = []
    for hunk in hunks:
        before = min(_CONTEXT, hunk[0][0])
        start, stop = hunk[0][0] - before, min(len(old), hunk[-1][1] + _CONTEXT)
        grown = sum((d - c) - (b - a) for a, b, c, d in hunk)
        shown.append(f"@@ -{_span(start, stop - start)} +{_span(hunk[0][2] - before, stop - start + grown)} @@\n")
        for a, b, c, d in hunk:
            shown += [*_signed(" ", old[start:a]), *_signed("-", old[a:b]), *_signed("+", new[c:d])]
            start = b
        shown += _signed(" ", old[start:stop])
    return "".join(shown)


def _span(start: int, count: int) -> str:
    return f"{start + bool(count)},{count}"


def _signed(sign: str, lines: Sequence[str]) -> list[str]:
    return [f"{sign}{bare(line)}\n" + ("" if ending_of(line) else "\\ No newline at end of file\n") for line in lines]
