"""The asyncio end of `appliance.wire.codec`. Every way of losing the peer is an OSError."""

import asyncio
from typing import Any

from appliance.wire.codec import LARGEST_FRAME, Message, encode


def framed(message: Message) -> bytes:
    body = encode(message)
    return len(body).to_bytes(4) + body


async def receive(reader: asyncio.StreamReader, decoder: Any) -> Any:
    try:
        length = int.from_bytes(await reader.readexactly(4))
        if length > LARGEST_FRAME:
            raise ConnectionError(f"a message of {length} bytes is over the limit of {LARGEST_FRAME}")
        return decoder.decode(await reader.readexactly(length))
    except asyncio.IncompleteReadError:
        raise ConnectionError("the peer closed the connection") from None
