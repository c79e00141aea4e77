"""A draft of changes to an organisation's policy: a list of hosts to allow, or YAML that says more."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from appliance.document import Value, parse_document
from appliance.errors import Invalid
from appliance.policy.hosts import Pattern, parse_patterns
from appliance.policy.settings import NOTHING, SETTINGS, Selection, Setting, nearest

_LISTS = ("allow", "deny", "revoke")
_LOOKS_LIKE_YAML = re.compile(r"""^[ \t]*(?:[\w."']+[ \t]*:(?:\s|$)|- |\{)""", re.MULTILINE)


@dataclass
class Draft:
    settings: dict[str, str] = field(default_factory=dict)
    allow: list[Pattern] = field(default_factory=list)
    deny: list[Pattern] = field(default_factory=list)
    revoke: list[Pattern] = field(default_factory=list)


def read_setting(setting: Setting, value: Value, parse: Callable[[str], str]) -> str:
    """A selection may be written as a YAML list."""
    if not isinstance(setting, Selection) or value.absent:
        return value.parse(parse)
    text = ",".join(item.text() for item in value.items()) or NOTHING
    try:
        return parse(text)
    except Invalid as error:
        raise value.error(str(error)) from None


def parse_draft(text: str, path: Path) -> Draft:
    if not re.search(r"^[^\S\n]*[^#\s]", text, re.MULTILINE):
        return Draft()
    if not _LOOKS_LIKE_YAML.search(text):
        try:
            return Draft(allow=parse_patterns(text))
        except Invalid as error:
            raise Invalid(f"{path}: {error}") from None
    try:
        return _draft(parse_document(text.encode(), path))
    except RecursionError:
        raise Invalid(f"{path} is nested too deeply, or an alias in it refers to itself") from None


def _draft(document: Value) -> Draft:
    draft = Draft()
    if not document.is_mapping:
        return Draft(allow=_patterns(document))
    for name, value in _entries(document):
        if name in SETTINGS:
            draft.settings[name] = read_setting(SETTINGS[name], value, SETTINGS[name].parse)
        else:
            getattr(draft, name).extend(_patterns(value, allowing=name == "allow"))
    return draft


def _entries(document: Value) -> Iterator[tuple[str, Value]]:
    """Keys may be dotted or nested, and stand under `policy` as they do in the inventory."""
    known = {name: name for name in (*SETTINGS, *_LISTS)} | {f"egress.{name}": name for name in _LISTS}
    seen = set()
    for dotted, key, value in document.dotted_entries():
        written = dotted.lower().removeprefix("policy.")
        if written not in known:
            raise key.error(f"unknown key {dotted[:80]!r}: {nearest(written, [*SETTINGS, *_LISTS])}")
        if known[written] in seen:
            raise key.error(f"{known[written]} is given twice: keep one")
        seen.add(known[written])
        yield known[written], value


def _patterns(listed: Value, allowing: bool = True) -> list[Pattern]:
    return [pattern for item in listed.items() for pattern in item.parse(partial(parse_patterns, allowing=allowing))]
