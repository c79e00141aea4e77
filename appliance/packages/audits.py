"""npm's audit query, the one body that a read-only registry is sent. It is written anew from names and versions."""

import re
from typing import Any

import msgspec

from appliance.errors import Invalid

LARGEST_QUERY = 16 << 20
MOST_PACKAGES = 100_000
PATH = re.compile(r"(?:/[\w.~@-]+)*/-/npm/v1/security/(?P<form>advisories/bulk|audits|audits/quick)", re.ASCII)

_NAME = re.compile(r"(?:@[\w.~-]{1,100}/)?[\w.~-]{1,114}", re.ASCII)
_VERSION = re.compile(r"[0-9]{1,16}\.[0-9]{1,16}\.[0-9]{1,16}(?:[-+][\w.+-]{1,64})?", re.ASCII)
_RANGE = re.compile(r"[0-9xX.*^~<>=| -]{1,64}")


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


def rewritten(form: str, content: bytes) -> bytes:
    """Whatever is not a name or a version is left out: a git address, a path, the project's own description."""
    query: dict[str, Any]
    try:
        if form == "advisories/bulk":
            asked = msgspec.json.decode(content, type=dict[str, list[Any]])
            query = {name: [v for v in each if _is(_VERSION, v)] for name, each in asked.items() if _is(_NAME, name)}
            size = len(query) + sum(map(len, query.values()))
        else:
            tree = _Tree()
            query = tree.rewritten(msgspec.json.decode(content, type=_Node))
            query |= {"name": "project", "install": [], "remove": [], "metadata": {}}
            size = tree.size
    except (ValueError, RecursionError):
        raise Invalid("that is not an audit query as npm, yarn or pnpm writes it") from None
    if size > MOST_PACKAGES:
        raise Invalid(f"an audit query names at most {MOST_PACKAGES:,} packages and versions")
    return msgspec.json.encode(query)
