"""Schemas that accept only conversations of text and client-side tools, which is most of what clients send.

Checking a request against one takes a third of the time that decoding, walking and encoding it does. The decoder checks
every occurrence of a repeated key, so such a request is harmless whichever one the provider reads, and its bytes can be
forwarded as they are. A field that we act on must not be repeated at all.
"""

from itertools import count
from typing import Any

import msgspec

_serials = count()


class _Stated:
    __slots__ = ("value",)

    def __init__(self, _: type, value: Any) -> None:
        self.value = value
        next(_serials)


def listed(shape: Any) -> Any:
    return list[shape]


def text_or(shape: Any) -> Any:
    return str | listed(shape)


class Shapes:
    """One format's schemas."""

    def __init__(self) -> None:
        self.opaque: set[str] = set()
        """Keys that hold only text or the caller's own data, and are never looked into."""

    def of(self, opaque: str = "", tag: str | None = None, needs: dict[str, Any] | None = None, **fields: Any) -> Any:
        self.opaque.update(opaque.split())
        described: list[Any] = [
            *((name, msgspec.Raw, None) for name in opaque.split()),
            *((name, kind, None) for name, kind in fields.items()),
            *(needs or {}).items(),
        ]
        return msgspec.defstruct("Shape", described, tag=tag, kw_only=True, forbid_unknown_fields=True, gc=False)


class Skimmer:
    def __init__(self, shapes: Shapes, stated: str, opaque: str, **bulk: Any) -> None:
        self._stated = stated.split()
        shape = shapes.of(opaque, **bulk | dict.fromkeys(self._stated, _Stated))
        self._decode = msgspec.json.Decoder(shape, dec_hook=_Stated).decode

    def skim(self, body: bytes | bytearray) -> dict[str, Any] | None:
        """The stated fields of a request that fits."""
        before = next(_serials)
        try:
            request = self._decode(body)
        except (ValueError, RecursionError):
            return None
        stated = {name: field.value for name in self._stated if (field := getattr(request, name))}
        return stated if next(_serials) - before - 1 == len(stated) else None
