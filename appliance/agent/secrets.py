"""Keeping provider keys out of everything that is stored, shown or said to a model."""

from collections.abc import Iterable

import msgspec

MASK = "[redacted]"
_SHORTEST = 12
"""Anything shorter is a placeholder for a server that wants no key, and may well be an ordinary word."""


def encoded(value: object) -> bytes:
    """JSON, with a question mark for what is no character: a stray byte of a name, or half of an emoji."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        import json

        return json.dumps(msgspec.to_builtins(value), ensure_ascii=False, separators=(",", ":")).encode(
            errors="replace"
        )


class Secrets:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values: list[str] = []
        self.add(values)

    def add(self, values: Iterable[str]) -> None:
        self.values = sorted({*self.values, *(each for each in values if len(each) >= _SHORTEST)}, key=len)[::-1]
        self._encoded = [encoded(each)[1:-1] for each in self.values]

    def masked(self, text: str) -> str:
        for secret in self.values:
            text = text.replace(secret, MASK)
        return text

    def masked_json(self, value: object) -> bytes:
        data = encoded(value)
        for secret in self._encoded:
            data = data.replace(secret, MASK.encode())
        return data

    def lost_in(self, diff: str) -> bool:
        """Whether the change puts the mask where a secret was, as a model does that writes back what it read."""
        removed, added = ("\n".join(line for line in diff.split("\n") if line.startswith(mark)) for mark in "-+")
        return MASK in added and any(secret in removed for secret in self.values)

    def split(self, text: str) -> tuple[str, str]:
        """Of a stream: what can be shown now, and an end that may turn out to be the start of a secret."""
        text = self.masked(text)
        held = len(text)
        for secret in self.values:
            start = text.find(secret[0], max(0, len(text) - len(secret) + 1))
            while start >= 0 and not secret.startswith(text[start:]):
                start = text.find(secret[0], start + 1)
            held = held if start < 0 else min(held, start)
        return text[:held], text[held:]
