"""JSON-RPC 2.0 on standard input and output, one message on each line."""

import asyncio
import codecs
import os
import threading
from contextlib import suppress
from typing import Any

import msgspec

from appliance.agent.clients.methods import Methods, UnknownThread
from appliance.agent.local import Computer
from appliance.agent.outlet import OUT, Outlet
from appliance.agent.runtime import Runtime
from appliance.errors import ApplianceError, Invalid, NotFound

LONGEST_LINE = 16 << 20
PARSE_ERROR, INVALID_REQUEST, UNKNOWN_METHOD, INVALID_PARAMS = -32700, -32600, -32601, -32602
UNKNOWN_THREAD, UNAVAILABLE = -32004, -32005


class _Request(msgspec.Struct):
    method: str
    params: dict[str, Any] | None = None
    id: int | float | str | msgspec.UnsetType | None = msgspec.UNSET


def _read_lines(loop: asyncio.AbstractEventLoop, lines: asyncio.Queue[bytes | None]) -> None:
    """In a thread, since no event loop can wait on every kind of standard input. One that is too long is cut."""
    # Not sys.stdin, whose lock a thread that is still reading would hold as the interpreter ends.
    with suppress(RuntimeError), os.fdopen(os.dup(0), "rb") as source:
        with suppress(OSError):
            while line := source.readline(LONGEST_LINE + 1):
                rest = line
                while rest and not rest.endswith(b"\n"):
                    rest = source.readline(LONGEST_LINE)
                loop.call_soon_threadsafe(lines.put_nowait, line)
        loop.call_soon_threadsafe(lines.put_nowait, None)


async def serve(runtime: Runtime, computer: Computer) -> None:
    """Until `shutdown`, or until input has ended and what it asked for is done."""
    lines: asyncio.Queue[bytes | None] = asyncio.Queue()
    loop, outlet = asyncio.get_running_loop(), Outlet()

    def send(message: dict[str, Any]) -> None:
        outlet.write(OUT, computer.secrets.masked_json(message) + b"\n")

    async def respond(line: bytes) -> None:
        request_id, outcome = await _outcome(methods, line)
        if request_id is not msgspec.UNSET:
            send({"jsonrpc": "2.0", "id": request_id} | outcome)

    methods = Methods(runtime, computer, send, lambda: lines.put_nowait(None))
    outlet.on_failure = lambda: loop.call_soon_threadsafe(methods.shutdown, {})
    threading.Thread(target=_read_lines, args=[loop, lines], daemon=True).start()
    async with asyncio.TaskGroup() as requests:
        while (line := await lines.get()) is not None:
            if line.strip():
                requests.create_task(respond(line))
        methods.hang_up()
    await outlet.close()


async def _outcome(methods: Methods, line: bytes) -> tuple[object, dict[str, Any]]:
    def error(code: int, message: object) -> dict[str, Any]:
        return {"error": {"code": code, "message": str(message)}}

    if len(line) > LONGEST_LINE:
        return None, error(INVALID_REQUEST, "the line is over the limit of 16 MB")
    try:
        request = msgspec.json.decode(line.removeprefix(codecs.BOM_UTF8), type=_Request)
    except msgspec.ValidationError as fault:
        return None, error(INVALID_REQUEST, fault)
    except (ValueError, RecursionError) as fault:
        return None, error(PARSE_ERROR, fault)
    if request.method not in methods.table:
        return request.id, error(UNKNOWN_METHOD, f"there is no method {request.method[:80]!r}; see `capabilities`")
    try:
        return request.id, {"result": await methods.call(request.method, request.params or {})}
    except UnknownThread as fault:
        return request.id, error(UNKNOWN_THREAD, fault)
    except ApplianceError as fault:
        return request.id, error(INVALID_PARAMS if isinstance(fault, Invalid | NotFound) else UNAVAILABLE, fault)
