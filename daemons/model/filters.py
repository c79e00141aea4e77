"""The two things that are taken out of a provider's reply."""

import re

import msgspec

from appliance.providers.openai import is_usage_alone

SHORTEST_SECRET = 12
"""Local servers are given keys like `ollama`. Masking those would garble what the model writes."""
LARGEST_HELD = 1 << 20
_HALF_MASKED = re.compile(rb"(?<![\w*-])[\w-]*+\*{3,}+[\w*-]*+")
_EVENT = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")


class KeyMask:
    """Overwrites the provider's key, wherever the pieces of a reply are cut. The length stays the same."""

    def __init__(self, key: bytes | None) -> None:
        self._key = key if key and len(key) >= SHORTEST_SECRET else b""
        self._held = b""

    def whole(self, data: bytes) -> bytes:
        return data.replace(self._key, b"*" * len(self._key)) if self._key else data

    def filter(self, data: bytes, last: bool) -> bytes:
        data, self._held, key = self.whole(self._held + data), b"", self._key
        if last or not key or data.endswith(b"\n"):
            return data
        start = data.find(key[0], max(0, len(data) - len(key)))
        while start >= 0 and not key.startswith(data[start:]):
            start = data.find(key[0], start + 1)
        if start >= 0:
            data, self._held = data[:start], data[start:]
        return data


def masked_error(body: bytes, key: bytes | None) -> bytes:
    """Providers quote a key that they reject: whole, escaped, or with its middle starred out."""
    if not key:
        return body
    escaped = msgspec.json.encode(key.decode("latin-1"))[1:-1]
    for form in (key, escaped, escaped.replace(b"/", rb"\/")):
        # A short key may be an ordinary word, and part of others.
        body = re.sub(
            re.escape(form) if len(key) >= SHORTEST_SECRET else rb"(?<!\w)%s(?!\w)" % re.escape(form), b"***", body
        )
    return _HALF_MASKED.sub(lambda found: b"***" if found[0].endswith(key[-3:]) else found[0], body)


class UsageRemover:
    """Drops the last chunk of a chat stream, where only we asked for it."""

    def __init__(self) -> None:
        self._held = b""

    def filter(self, data: bytes, last: bool) -> bytes:
        *events, self._held = _EVENT.split(self._held + data)
        if last or len(self._held) > LARGEST_HELD:
            events.append(self._held)
            self._held = b""
        return b"".join([event for event in events if not (b'"prompt_tokens"' in event and is_usage_alone(event))])
