"""Lengths of time as people write them."""

import re

from appliance.errors import Invalid

LONGEST_SECONDS = 10 * 365 * 86400
_UNITS = {
    word: seconds
    for seconds, words in [
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (604800, "w week weeks"),
    ]
    for word in words.split()
}
_PART = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?([a-z]+) ?")


def parse_duration(text: str) -> float:
    written = text.strip().lower()
    parts = _PART.findall(written) if len(written) <= 80 else []
    if not parts or _PART.sub("", written) or any(unit not in _UNITS for _, unit in parts):
        raise Invalid(f"{text[:80]!r} is not a length of time: write it with a unit, like 90s, 30m, 1h30m or 7d")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
    if not 1 <= seconds <= LONGEST_SECONDS:
        raise Invalid(f"{text!r} is out of range: use from one second to ten years")
    return seconds
