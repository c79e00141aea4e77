"""The manual's page of events. `python -m appliance.audit.reference > docs/events.md` writes it."""

import sys
from itertools import groupby
from typing import Any, get_args, get_origin

from msgspec.structs import fields

from appliance.audit.events import SYNCED_BEFORE_REPLY, AnyEvent, Event, type_of

_HEAD = """# Events

This page is made from the catalogue in `appliance/audit/events`, by
`python -m appliance.audit.reference > docs/events.md`.

Each line of [the record](record.md) is a JSON object with these fields, and then those of its type. None holds a
header, a secret, a prompt or a file's content. Only SSH's have a command's arguments, [masked](attach.md#the-record).

| Field | Meaning |
|---|---|
| `type`, `time`, `source` | What happened, when, and which daemon says so, known from its socket |
| `v`, `chain` | The format (1), and the organisation's id or `platform` |
| `seq`, `prev` | The line's number, and the hash of the line before |
| `org`, `workspace`, `workspace_id` | Where: a workspace, or `computer:NAME`. Names can be used again, and ids cannot |
| `actor` | A member's email, `operator`, `inventory` or `appliance`. For traffic, the workspace's owner |
| `outcome`, `reason` | `ok`, `allow`, `observe`, `deny` or `error`, and the sentence that the user saw |

A field is text unless the table says otherwise, and `?` marks one that may be null. `count` is how many like
occurrences the event [stands for](record.md#floods). A synced event is on disk before its sender gets a reply, and any
other within 100 ms.
"""
_KINDS = {"int": "integer", "float": "number", "bool": "boolean", "datetime": "time", "list": "list", "dict": "object"}


def _field(name: str, annotation: Any) -> str:
    optional = type(None) in get_args(annotation)
    plain = get_args(annotation)[0] if optional else annotation
    kind = _KINDS.get(getattr(get_origin(plain) or plain, "__name__", ""))
    return f"`{name}`{'?' * optional}" + (f" ({kind})" if kind else "")


def _row(kind: type[Event]) -> str:
    own = [_field(field.name, field.type) for field in fields(kind)[len(Event.__struct_fields__) :]]
    meaning = " ".join((kind.__doc__ or "").split())
    return f"| `{type_of(kind)}` | {meaning} | {', '.join(own)} | {'yes' * (kind in SYNCED_BEFORE_REPLY)} |\n"


def page() -> str:
    families = groupby(sorted(get_args(AnyEvent), key=type_of), lambda kind: type_of(kind).partition(".")[0])
    return _HEAD + "".join(
        f"\n## {family}\n\n| Type | Meaning | Fields | Synced |\n|---|---|---|---|\n{''.join(map(_row, kinds))}"
        for family, kinds in families
    )


if __name__ == "__main__":
    sys.stdout.write(page())
