"""Holds streams open through the model proxy until its input ends, and prints the longest wait between two events.

Usage: streams.py COUNT REQUEST_FILE
"""

import asyncio
import os
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

PROXY = urlsplit(os.environ["ANTHROPIC_BASE_URL"])
gaps = [0]


async def begin(body):
    reader, writer = await asyncio.open_connection(PROXY.hostname, PROXY.port)
    head = f"POST {PROXY.path}/v1/messages HTTP/1.1\r\nx-api-key: {os.environ['ANTHROPIC_API_KEY']}\r\n"
    writer.write(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
    status = await reader.readline()
    assert b" 200 " in status, status + await reader.read(2000)
    await reader.readuntil(b"message_start")
    return reader, writer


async def follow(reader):
    last = time.monotonic()
    while b"event: error" not in (data := await reader.read(1 << 16)) and data:
        gaps.append(time.monotonic() - last)
        last = time.monotonic()
    raise AssertionError(f"a stream ended: {data}")


async def main(count, name):
    body = Path(name).read_bytes()
    streams = await asyncio.gather(*(begin(body) for _ in range(int(count))))
    following = asyncio.gather(*(follow(reader) for reader, _ in streams))
    print("open", flush=True)
    await asyncio.to_thread(sys.stdin.read)
    assert not following.done(), following.exception()
    print(max(gaps) * 1000, flush=True)
    os._exit(0)


asyncio.run(main(*sys.argv[1:]))
