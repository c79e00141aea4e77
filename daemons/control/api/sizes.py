"""How large a request may be. A body is checked on the event loop, where each value costs every caller time."""

from starlette.exceptions import HTTPException

LARGEST_BODY = 16 << 20
LARGEST_STRANGERS_BODY = 16 << 10
MOST_VALUES = 20_000


def require_few_values(body: bytes) -> None:
    """Counts what stands between the strings of a JSON text, without parsing it."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    between = b"".join(unescaped.split(b'"', 4 * MOST_VALUES)[::2])
    if sum(map(between.count, (b",", b"[", b"{"))) > MOST_VALUES:
        raise HTTPException(413, f"the request is over the limit of {MOST_VALUES:,} values")
