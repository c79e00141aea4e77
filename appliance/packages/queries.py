"""The only bodies that a read-only registry is sent: npm's audit query, and VS Code's search for extensions.

Each is written anew from its names, versions and words.
"""

import re
from collections.abc import Callable, Set
from typing import Annotated, Any

import msgspec

from appliance.errors import Invalid

LARGEST_QUERY = 16 << 20
MOST_PACKAGES = 100_000

_NAME = re.compile(r"(?:@[\w.~-]{1,100}/)?[\w.~-]{1,114}", re.ASCII)
_VERSION = re.compile(r"[0-9]{1,16}\.[0-9]{1,16}\.[0-9]{1,16}(?:[-+][\w.+-]{1,64})?", re.ASCII)
_RANGE = re.compile(r"[0-9xX.*^~<>=| -]{1,64}")
_Number = Annotated[int, msgspec.Meta(ge=0, le=1 << 24)]
_Words = Annotated[str, msgspec.Meta(max_length=200)]


class _Node(msgspec.Struct):
    """yarn and pnpm send the whole tree."""

    version: Any = None
    dev: Any = False
    requires: Any = None
    dependencies: dict[str, "_Node"] | None = None


class _Tree:
    def __init__(self) -> None:
        self.size = 0

    def rewritten(self, node: _Node) -> dict[str, Any]:
        requires = node.requires if isinstance(node.requires, dict) else {}
        self.size += 1 + len(requires)
        return {
            "version": node.version if _is(_VERSION, node.version) else "0.0.0",
            "dev": node.dev is True,
            "requires": {
                name: wanted if _is(_RANGE, wanted) else "*" for name, wanted in requires.items() if _is(_NAME, name)
            },
            "dependencies": {
                name: self.rewritten(each) for name, each in (node.dependencies or {}).items() if _is(_NAME, name)
            },
        }


def _is(pattern: re.Pattern[str], value: object) -> bool:
    return isinstance(value, str) and bool(pattern.fullmatch(value))


def _within_limit(size: int) -> None:
    if size > MOST_PACKAGES:
        raise Invalid(f"an audit query names at most {MOST_PACKAGES:,} packages and versions")


def _bulk_audit(content: bytes) -> object:
    asked = msgspec.json.decode(content, type=dict[str, list[Any]])
    _within_limit(len(asked) + sum(map(len, asked.values())))
    return {name: [v for v in versions if _is(_VERSION, v)] for name, versions in asked.items() if _is(_NAME, name)}


def _tree_audit(content: bytes) -> object:
    tree = _Tree()
    query = tree.rewritten(msgspec.json.decode(content, type=_Node))
    _within_limit(tree.size)
    return query | {"name": "project", "install": [], "remove": [], "metadata": {}}


class _Criterion(msgspec.Struct, rename="camel", omit_defaults=True):
    filter_type: _Number
    value: _Words | None = None


class _Filter(msgspec.Struct, rename="camel"):
    criteria: Annotated[list[_Criterion], msgspec.Meta(max_length=1000)]
    page_number: _Number = 1
    page_size: _Number = 50
    sort_by: _Number = 0
    sort_order: _Number = 0


class _ExtensionQuery(msgspec.Struct, rename="camel"):
    filters: Annotated[list[_Filter], msgspec.Meta(max_length=1)]
    asset_types: Annotated[list[_Words], msgspec.Meta(max_length=20)] = []
    flags: _Number = 0


Reader = Callable[[bytes], object]

_READERS: list[tuple[str, str, Reader]] = [
    ("npm", "-/npm/v1/security/advisories/bulk", _bulk_audit),
    ("npm", "-/npm/v1/security/audits(/quick)?", _tree_audit),
    ("open-vsx", "vscode/gallery/extensionquery", msgspec.json.Decoder(_ExtensionQuery).decode),
]


def reader_at(registries: Set[str], path: str) -> Reader | None:
    """A registry may lie below a prefix, but never below `/-/`, where npm has the routes that make tokens."""
    for registry, ending, reader in _READERS:
        if registry in registries and re.fullmatch(rf"(/(?!-/)[\w.~@-]+)*/{ending}", path, re.ASCII):
            return reader
    return None


def rewritten(reader: Reader, content: bytes) -> bytes:
    """All else is left out: a git address, a path, the project's own description."""
    try:
        return msgspec.json.encode(reader(content))
    except (ValueError, RecursionError):
        raise Invalid("that is not a query as the registry's own clients write it") from None
