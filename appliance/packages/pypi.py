"""A project's page in a simple index, as JSON or as HTML."""

import html
import re
from collections.abc import Set
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec import Raw
from msgspec.json import decode, encode

from appliance.packages.listings import Listed, Listing, parse_time
from appliance.packages.locations import python_release
from appliance.packages.names import Release

DATED = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html; q=0.2, text/html; q=0.1"
"""As a rule, only JSON says when each file was uploaded."""

_ANCHOR = re.compile(r"""<a\s((?:[^<>"']|"[^"]{0,8192}"|'[^']{0,8192}')*)>[^<]*(?:</a\s*>)?""", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""(?<![\w-])([\w-]+)\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S+))""")


class _File(msgspec.Struct, rename={"uploaded": "upload-time"}):
    filename: str
    url: str
    hashes: dict[str, Any] = {}
    uploaded: Any = None


class _Page(msgspec.Struct):
    files: list[Raw]


class _Project(msgspec.Struct):
    info: dict[str, Raw]
    urls: list[_File]


def _digest(stated: object) -> str | None:
    return f"sha256:{str(stated).lower()}" if re.fullmatch(r"[0-9a-fA-F]{64}", str(stated)) else None


class _Python:
    registry = "pypi"

    def release(self, key: str) -> Release | None:
        return python_release(key)


class JsonPage(_Python):
    def __init__(self, content: bytes) -> None:
        """Raises ValueError if it is something else."""
        self._content = content
        self._files = [(decode(each, type=_File), each) for each in decode(content, type=_Page).files]

    def listing(self) -> Listing:
        return {
            file.filename: Listed(file.url, _digest(file.hashes.get("sha256")), parse_time(file.uploaded))
            for file, _ in self._files
        }

    def without(self, keys: Set[str]) -> bytes:
        whole: dict[str, Any] = decode(self._content, type=dict[str, Raw])
        whole["files"] = [each for file, each in self._files if file.filename not in keys]
        if isinstance(versions := decode(whole.get("versions", b"null")), list):
            releases = {file.filename: python_release(file.filename) for file, _ in self._files}
            left = {each.version for name, each in releases.items() if each and name not in keys}
            gone = {each.version for each in releases.values() if each} - left
            whole["versions"] = [version for version in versions if str(version) not in gone]
        return encode(whole)


class HtmlPage(_Python):
    def __init__(self, content: bytes) -> None:
        """Raises ValueError if it is something else."""
        self._text = content.decode(errors="surrogateescape")
        self._anchors: list[tuple[str, Listed, tuple[int, int]]] = []
        for anchor in _ANCHOR.finditer(self._text):
            stated = {name.lower(): html.unescape("".join(value)) for name, *value in _ATTRIBUTE.findall(anchor[1])}
            link, _, fragment = stated.get("href", "").partition("#")
            filename = unquote(link.partition("?")[0].rpartition("/")[2])
            if python_release(filename):
                listed = Listed(
                    link, _digest(fragment.removeprefix("sha256=")), parse_time(stated.get("data-upload-time"))
                )
                self._anchors.append((filename, listed, anchor.span()))
        if not self._anchors:
            raise ValueError("it links to no distribution")

    def listing(self) -> Listing:
        return {filename: listed for filename, listed, _ in self._anchors}

    def without(self, keys: Set[str]) -> bytes:
        edges = [0, *(edge for filename, _, span in self._anchors if filename in keys for edge in span), None]
        kept = (self._text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
        return "".join(kept).encode(errors="surrogateescape")


class ProjectFacts(_Python):
    """The JSON API, where poetry reads a version's dependencies. It chooses versions from the simple index."""

    def __init__(self, content: bytes) -> None:
        decode(content, type=_Project)

    def listing(self) -> Listing:
        return {}

    def without(self, keys: Set[str]) -> None:
        return None
