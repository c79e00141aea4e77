"""The text that goes with an export: each chain's checkpoint, and after it what stands for the lines left out."""

import codecs
from base64 import b64decode, b64encode
from collections.abc import Iterator
from itertools import islice
from typing import IO

from appliance.audit.checkpoints import claim_of
from appliance.audit.merkle import Span
from appliance.errors import Invalid

SUFFIX = ".checkpoint"
_OMITTED = "omitted"
_LONGEST_LINE = 1 << 14
_MOST_SIGNATURES = 100


def omission(span: Span) -> bytes:
    return b" ".join([f"{_OMITTED} {span.start + 1} {span.end}".encode(), *map(b64encode, span.hashes)]) + b"\n"


def read_proof(file: IO[bytes], name: str) -> Iterator[str | Span]:
    """Each checkpoint as a signed note, and the spans that follow it."""
    lines = _lines(file)
    try:
        line = next(lines, None)
        if line is None:
            raise ValueError
        while line is not None:
            if line.startswith(f"{_OMITTED} "):
                yield _span(line)
                line = next(lines, None)
                continue
            text, signatures = [line, *islice(lines, 2)], list[str]()
            while (line := next(lines, None)) and line.startswith("— ") and len(signatures) < _MOST_SIGNATURES:
                signatures.append(line)
            note = "\n".join([*text, "", *signatures, ""])
            if not signatures or claim_of(note)[1].size < 1:
                raise ValueError
            yield note
    except ValueError:
        raise Invalid(
            f"{name} does not hold checkpoints as `appliance audit checkpoint` and `export` write them"
        ) from None


def _lines(file: IO[bytes]) -> Iterator[str]:
    """Those that are not blank. PowerShell saves a command's output as UTF-16."""
    start = file.read(2)
    file.seek(0)
    encoding = "utf-16" if start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
    rest = ""
    for part in codecs.iterdecode(iter(lambda: file.read(_LONGEST_LINE), b""), encoding):
        *lines, rest = (rest + part).split("\n")
        if len(rest) > _LONGEST_LINE:
            raise ValueError
        yield from filter(None, map(str.strip, lines))
    yield from filter(None, [rest.strip()])


def _span(line: str) -> Span:
    _, first, last, *hashes = line.split()
    if not 0 < int(first) <= int(last) < 1 << 63:
        raise ValueError
    span = Span(int(first) - 1, int(last), [b64decode(each, validate=True) for each in hashes])
    if not span.is_whole():
        raise ValueError
    return span
