"""How values read on a page."""

import json
import time
from datetime import UTC, datetime
from urllib.parse import quote

from markupsafe import Markup

from appliance.audit.events import Event
from appliance.policy.spend import in_dollars, to_nanos
from appliance.text import inert, inert_source

_SPANS = ((86400, "day"), (3600, "hour"), (60, "minute"))
_COMMON_FIELDS = {"type", "session", "tunnel", "call", "member_id", "push", "request", *Event.__struct_fields__}
_DIFF_KINDS = (
    (("== ", "diff --git ", "commit "), "file"),
    (("@@",), "hunk"),
    (("+",), "added"),
    (("-",), "removed"),
)


def printed(value: object) -> object:
    """Applied to all that a template prints, so that no control or bidi character acts on a page."""
    if value is None:
        return ""
    return inert(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def prose(message: str) -> Markup:
    """An error or a reason, with what it has in backticks as code."""
    parts = inert(message).split("`")
    if len(parts) % 2 == 0:
        parts = [inert(message)]
    return Markup().join(Markup("<code>{}</code>").format(part) if n % 2 else part for n, part in enumerate(parts))


def sentence(message: str) -> str:
    """A capital, unless it starts with a name that has its own spelling."""
    first = message.partition(" ")[0]
    plain = first in ("a", "an", "only", "the", "there", "this", "that", "you", "your", "nobody", "nothing", "no")
    return (message[0].upper() + message[1:] if plain else message).rstrip(".") + "."


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def size(number: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if number < 1000:
            return f"{number:.3g} {unit}" if number < 100 else f"{number:.0f} {unit}"
        number /= 1024
    return f"{number:,.1f} TB"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.01 else in_dollars(to_nanos(amount))


def when(moment: datetime) -> Markup:
    ahead = moment.timestamp() - time.time()
    span = next((counted(round(abs(ahead) / each), unit) for each, unit in _SPANS if abs(ahead) >= each * 0.98), "")
    text = f"in {span or 'under a minute'}" if ahead > 1 else f"{span} ago" if span else "just now"
    exact = f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
    return Markup('<time datetime="{}" title="{}">{}</time>').format(moment.isoformat(), exact, text)


def field(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def gist(event: dict[str, object]) -> str:
    """An event's reason, or failing that its own fields."""
    own = ((name, field(value)) for name, value in event.items() if name not in _COMMON_FIELDS)
    said = (f"{name}: {value}" for name, value in own if value not in ("", "null", "false", "[]"))
    return str(event.get("reason") or " · ".join(said))[:300]


def segment(text: str) -> str:
    """One part of a path. An email address may hold a slash."""
    return quote(text, safe="@")


def diff(text: str) -> Markup:
    """An element for each line, so that what wraps is indented and cannot pass for a line of its own."""

    def kind_of(line: str) -> str:
        return next((kind for starts, kind in _DIFF_KINDS if line.startswith(starts)), "same")

    return Markup().join(
        Markup('<span class="{}">{}</span>').format(kind_of(line), line)
        for line in inert_source(text).splitlines(keepends=True)
    )


FILTERS = {each.__name__: each for each in (prose, sentence, counted, size, dollars, when, field, gist, segment, diff)}
