"""Telling a registry's description of a package from whatever else it may answer."""

import re
import zlib
from collections.abc import Callable, Set
from contextlib import suppress

from appliance.errors import Invalid
from appliance.packages import npm, pypi
from appliance.packages.listings import Document

LARGEST_DOCUMENT = 256 << 20

_ESCAPE = re.compile(rb"\\(?:\\|ud[89ab]..\\ud[c-f]..|(?P<half>ud[89a-f]..))", re.IGNORECASE)


def inflated(content: bytes, encoding: str, limit: int) -> bytes:
    if encoding.lower() in ("", "identity"):
        return content
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
    with suppress(zlib.error):
        plain = inflater.decompress(content, limit)
        if inflater.eof:
            return plain
    raise Invalid(f"the content is not whole gzip of up to {limit >> 20} MB")


def _without_half_characters(content: bytes) -> bytes:
    """JavaScript writes and reads half of a surrogate pair, as in a text that was cut short. The decoder refuses it."""
    return _ESCAPE.sub(lambda found: rb"\ufffd" if found["half"] else found[0], content)


def read_document(registries: Set[str], content: bytes) -> Document | None:
    content = content.removeprefix(b"\xef\xbb\xbf")
    readers: dict[str, list[Callable[[bytes], Document]]] = {"pypi": [pypi.HtmlPage]}
    if content[:256].lstrip().startswith(b"{"):
        content = _without_half_characters(content)
        readers = {"npm": [npm.Packument], "pypi": [pypi.JsonPage, pypi.ProjectFacts]}
    for reader in (reader for registry, each in readers.items() if registry in registries for reader in each):
        with suppress(ValueError, RecursionError):
            return reader(content)
    return None
