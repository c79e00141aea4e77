"""Lists of models as people write them: `PROVIDER/MODEL` or `MODEL`, where a final `*` stands for any rest."""

import re
from collections.abc import Iterable

from appliance.errors import Invalid

EVERY_MODEL = "*/*"
_PATTERN = re.compile(r"(?:(\*|[a-z0-9-]{1,32})/)?([!-)+-~]{0,200}\*?)")


def parse_model_pattern(text: str) -> str:
    found = _PATTERN.fullmatch(text.lower())
    if not found or not found[2]:
        raise Invalid(
            f"{text[:80]!r} is not a model: write it like anthropic/claude-sonnet-5, openai/* or gpt-5*, "
            "with a * only at the end"
        )
    return f"{found[1] or '*'}/{found[2]}"


def require_known_providers(patterns: Iterable[str], providers: list[str]) -> None:
    for provider, model in (pattern.split("/", 1) for pattern in patterns):
        if provider == "*" and model in providers:
            raise Invalid(f"{model} is an endpoint and not a model; write {model}/* for all its models")
        if provider not in ("*", *providers):
            raise Invalid(
                f"{provider} is not a provider here ({', '.join(providers)}); "
                f"if it is part of the model's own name, write */{provider}/{model}"
            )


def _part_covers(pattern: str, part: str) -> bool:
    return part.startswith(pattern[:-1]) if pattern.endswith("*") else part == pattern


def covers(pattern: str, name: str) -> bool:
    """`name` is in lower case, and may be a pattern itself."""
    return all(map(_part_covers, pattern.split("/", 1), name.split("/", 1)))


def overlap(first: str, second: str) -> str | None:
    """The pattern of the names that both cover."""
    parts = []
    for one, other in zip(first.split("/", 1), second.split("/", 1), strict=True):
        if not (_part_covers(one, other) or _part_covers(other, one)):
            return None
        parts.append(other if _part_covers(one, other) else one)
    return "/".join(parts)


def closest(patterns: Iterable[str], name: str) -> str | None:
    """The most particular pattern that covers the name."""
    matching = [pattern for pattern in patterns if covers(pattern, name.lower())]
    return max(matching, key=lambda each: (len(each.partition("/")[2].rstrip("*")), -each.count("*")), default=None)
