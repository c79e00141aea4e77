"""What of a read reaches the registry, and what of its answer comes back. All else is left out."""

import re
from collections.abc import Mapping
from email.utils import formatdate, mktime_tz, parsedate_tz
from urllib.parse import parse_qsl, urlencode

Headers = Mapping[str, str]

CONDITIONS = ("if-none-match", "if-modified-since")
RANGES = ("range", "if-range")
VALIDATORS = ("etag", "last-modified")
ANSWERED = (
    *("content-type", "content-length", "content-encoding", "content-range", "accept-ranges", "retry-after"),
    *("cache-control", "expires", "date", "age", "vary", "npm-notice", *VALIDATORS),
)
PUBLISHED = ("accept", "authorization", "content-type", "content-encoding", "npm-otp", "npm-auth-type", "npm-command")
NPM_SERVICE = re.compile(r"(?:(?!/-/).)*/-/(?:v1/search|ping|npm/v1/(?:keys|attestations/.+)|package/.+/dist-tags)")
"""Reads that describe no one package, and tell nothing of an account."""

_MEDIA = re.compile(
    r"(\*/\*|text/(?:html|\*)|application/(?:json|octet-stream|vnd\.npm\.install-v1\+json"
    r"|vnd\.pypi\.simple\.(?:v1|latest)\+(?:json|html)))(?:;q=[01](?:\.[0-9]{1,3})?)?"
)
_TAG = re.compile(r'(?:W/)?"[!#-~]{0,100}"')
_RANGE = re.compile(r"bytes=(?=.[0-9-])([0-9]{0,13})-([0-9]{0,13})")
_SEARCH = {"text": r"[\w@/:. +,-]{1,100}", "size": r"[0-9]{1,4}", "from": r"[0-9]{1,6}"}
_ELSEWHERE = {"write": "true", "targetPlatform": r"web|universal|(win32|linux|alpine|darwin)-(x64|ia32|arm64|armhf)"}


def _date(written: str) -> str | None:
    try:
        parts = parsedate_tz(written)
        return formatdate(mktime_tz(parts), usegmt=True) if parts else None
    except (ValueError, OverflowError, OSError):
        return None


def _tag(written: str) -> str | None:
    return written if _TAG.fullmatch(written) else None


def for_reading(given: Headers) -> dict[str, str]:
    """Each value is one of a few, or short and of a fixed form."""
    offers = (_MEDIA.fullmatch(each) for each in given.get("accept", "")[:512].lower().replace(" ", "").split(","))
    wanted, guard = given.get("range", ""), given.get("if-range", "")
    kept_guard = _tag(guard) or _date(guard)
    # Without its guard, a range could join parts of two files.
    ranged = _RANGE.fullmatch(wanted) and (kept_guard or not guard)
    kept = {
        "accept": ", ".join({offer[1]: offer[0] for offer in offers if offer}.values()) or "*/*",
        "accept-encoding": "gzip" if "gzip" in given.get("accept-encoding", "").lower() else "identity",
        "cache-control": "max-age=0" if re.search("no-cache|max-age=0", given.get("cache-control", "")) else None,
        "if-none-match": _tag(given.get("if-none-match", "")),
        "if-modified-since": None if "if-none-match" in given else _date(given.get("if-modified-since", "")),
        "range": wanted if ranged else None,
        "if-range": kept_guard if ranged else None,
    }
    return {name: value for name, value in kept.items() if value}


def kept_query(path: str, query: str) -> str:
    """A query is where some registries take a token."""
    asked, known = dict(parse_qsl(query[:1024])), _SEARCH if path.endswith("/-/v1/search") else _ELSEWHERE
    return urlencode({name: asked[name] for name, form in known.items() if re.fullmatch(form, asked.get(name, ""))})


def leaving_out(headers: Headers, *names: str) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in names}


def is_unchanged(asked: Headers, stored: Headers) -> bool:
    if "if-none-match" in asked:
        return asked["if-none-match"].removeprefix("W/") == stored.get("etag", "").removeprefix("W/")
    return "if-modified-since" in asked and asked["if-modified-since"] == stored.get("last-modified")


def wanted_span(asked: Headers, stored: Headers, size: int) -> range | None:
    """None for the whole file, and empty if the range lies past its end."""
    found = _RANGE.fullmatch(asked.get("range", ""))
    if not found or ("if-range" in asked and asked["if-range"] not in map(stored.get, VALIDATORS)):
        return None
    if not found[1]:
        return range(max(0, size - int(found[2] or 0)), size)
    if found[2] and int(found[2]) < int(found[1]):
        return None
    return range(int(found[1]), min(size, int(found[2] or size) + 1))
