"""A YAML file read as text values that remember their line, so that every mistake can be pointed at.

Nothing is typed by YAML's own guesses: `no` is a boolean only where the reader asks for one.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import yaml

from appliance.errors import Invalid
from appliance.policy.settings import nearest

LARGEST_FILE = 256 * 1024
MOST_VALUES = 50_000
_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"

T = TypeVar("T")


@dataclass
class _Source:
    path: Path
    # Aliases let a short file stand for a huge one, so values are counted as they are read.
    values_read: int = 0


@dataclass(frozen=True)
class Value:
    source: _Source
    node: yaml.Node
    name: str

    @property
    def absent(self) -> bool:
        return bool(self.node.tag == _NULL)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    def error(self, message: str) -> Invalid:
        place = f"{self.source.path}:{self.node.start_mark.line + 1}"
        return Invalid(f"{place}: {self.name}: {message}" if self.name else f"{place}: {message}")

    def text(self) -> str:
        if not isinstance(self.node, yaml.ScalarNode):
            raise self.error(f"expected one value, found a {'mapping' if self.is_mapping else 'list'}")
        if self.absent:
            raise self.error("the value is missing")
        return str(self.node.value).strip()

    def parse(self, parser: Callable[[str], T]) -> T:
        text = self.text()
        try:
            return parser(text)
        except Invalid as error:
            raise self.error(str(error)) from None

    def items(self) -> list["Value"]:
        """A list. One value on its own is a list of one."""
        nodes = self.node.value if isinstance(self.node, yaml.SequenceNode) else [self.node]
        return [item for node in nodes if not (item := self._child(node, self.name)).absent]

    def each(self, parser: Callable[[str], T]) -> list[T]:
        return list(dict.fromkeys(item.parse(parser) for item in self.items()))

    def entries(self) -> list[tuple["Value", "Value"]]:
        """A mapping's keys and values. A key that is written out wins over one merged in with `<<`."""
        if self.absent:
            return []
        if not self.is_mapping:
            raise self.error("expected `key: value` lines here; mind the space after each colon")
        own: dict[str, tuple[Value, Value]] = {}
        merged: dict[str, tuple[Value, Value]] = {}
        for key_node, value_node in self.node.value:
            key = self._child(key_node, self.name)
            if key_node.tag == _MERGE:
                for entry in self._merged_entries(value_node):
                    merged.setdefault(_spelling(entry[0].text()), entry)
                continue
            if _spelling(key.text()) in own:
                raise key.error(f"{key.text()[:80]!r} is given twice: keep one")
            name = f"{self.name}.{key.text()[:80]}".removeprefix(".")
            own[_spelling(key.text())] = key, self._child(value_node, name)
        return list((merged | own).values())

    def dotted_entries(self, prefix: str = "") -> Iterator[tuple[str, "Value", "Value"]]:
        """Nested mappings as one, so that `a: {b: 1}` reads like `a.b: 1`."""
        for key, value in self.entries():
            if value.is_mapping:
                yield from value.dotted_entries(f"{prefix}{key.text()}.")
            else:
                yield prefix + key.text(), key, value

    def fields(self, *known: str, required: str | None = None) -> dict[str, "Value"]:
        """A mapping with fixed keys. A key with no value counts as left out."""
        found = {}
        for key, value in self.entries():
            name = _spelling(key.text())
            if name not in known:
                raise key.error(f"unknown key {key.text()[:80]!r}: {nearest(name, list(known))}")
            if not value.absent:
                found[name] = value
        if required and required not in found:
            raise self.error(f"`{required}` is missing")
        return found

    def _merged_entries(self, node: yaml.Node) -> Iterator[tuple["Value", "Value"]]:
        for mapping in self._child(node, self.name).items():
            yield from mapping.entries()

    def _child(self, node: yaml.Node, name: str) -> "Value":
        self.source.values_read += 1
        if self.source.values_read > MOST_VALUES:
            raise Invalid(f"{self.source.path} holds more than {MOST_VALUES} values once aliases are expanded")
        return Value(self.source, node, name)


def _spelling(key: str) -> str:
    return key.lower().replace("-", "_")


def read_limited(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except (OSError, ValueError) as error:
        raise Invalid(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if len(content) > limit:
        raise Invalid(f"{path} is larger than {limit // 1024} KiB: is it the right file?")
    return content


def load_document(path: Path) -> Value:
    content = read_limited(path, LARGEST_FILE)
    # More often a failed copy than a wish to unpin everything and install on this machine.
    if not content.strip():
        raise Invalid(f"{path} is empty: start from inventory.example.yaml, or write {{}} for the defaults")
    return parse_document(content, path)


def parse_document(content: bytes, path: Path) -> Value:
    # PyYAML's own messages quote the file, which may hold a secret by mistake: only the cause is passed on.
    try:
        root = yaml.compose(content, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        raise Invalid(_explain(path, content, error)) from None
    except yaml.YAMLError:
        raise Invalid(f"{path} is not plain text: save it as UTF-8, with no control characters") from None
    return Value(_Source(path), root or yaml.ScalarNode(_NULL, ""), "")


def _explain(path: Path, content: bytes, error: yaml.MarkedYAMLError) -> str:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    cause = ", ".join(filter(None, [error.context, error.problem]))
    if "alias" in cause:
        mend = 'put a value that starts with * in quotes, as in "*.example.com"'
    elif r"'\t'" in cause:
        mend = "indent with spaces, not tabs"
    elif "\N{NO-BREAK SPACE}".encode() in content:
        mend = "the file holds no-break spaces, as text pasted from a web page does; type plain ones instead"
    else:
        mend = "check the indentation, quotes and brackets on this line and the ones before it"
    return f"{path}:{line}: not valid YAML ({cause}): {mend}"
