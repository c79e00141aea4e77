"""Routes that copy files into and out of a workspace."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from typing import Annotated, Literal, TypeVar
from urllib.parse import quote

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel
from starlette.types import Message, Receive, Scope, Send

from appliance.errors import ApplianceError, Conflict, Invalid, Throttled
from appliance.transfer.archive import KIND_HEADER, LONGEST_PATH, MODE_HEADER, Entry
from daemons.control.api.common import App, OrgName, Worker
from daemons.control.api.reception import STREAMED
from daemons.control.identity.accounts import Caller
from daemons.control.transfer.copying import Transfer
from daemons.control.transfer.inside import WAIT_SECONDS

router = APIRouter(tags=["workspaces"])

MOST_AT_ONCE, MOST_FOR_AN_ORG, MOST_FOR_ONE = 128, 64, 16
# Apart from the other routes' threads, so that slow transfers cannot keep a revocation waiting.
_THREADS = CapacityLimiter(MOST_AT_ONCE)
_BYTES = "application/octet-stream"
RAW = {"content": {_BYTES: {"schema": {"type": "string", "format": "binary"}}}}
_under_way = Counter[tuple[str, ...]]()

T = TypeVar("T")
Still = Callable[[bool], None]
InWorkspace = Annotated[
    str, Query(max_length=LONGEST_PATH, pattern=r"^[^\x00]*$", description="Absolute, or from the home folder.")
]


class Uploaded(BaseModel):
    path: str
    files: int
    size: int


@contextmanager
def _turn(org_id: str, person: str) -> Iterator[None]:
    """An admin can add any number of members, under any addresses, so each organisation is counted apart."""
    limits = {(org_id, person): MOST_FOR_ONE, (org_id,): MOST_FOR_AN_ORG, (): MOST_AT_ONCE}
    if any(_under_way[whose] >= most for whose, most in limits.items()):
        raise Throttled(
            f"too many transfers are under way; a person may have {MOST_FOR_ONE} at once, "
            f"and an organisation {MOST_FOR_AN_ORG}"
        )
    _under_way.update(list(limits))
    try:
        yield
    finally:
        _under_way.subtract(list(limits))


def _waiter(loop: asyncio.AbstractEventLoop, still: Still) -> Callable[[Callable[[], Awaitable[T]]], T]:
    """Lets the transfer's thread wait for the client, and go on asking whether it may."""

    def wait_for(step: Callable[[], Awaitable[T]]) -> T:
        async def run() -> T:
            return await step()

        future = asyncio.run_coroutine_threadsafe(run(), loop)
        try:
            while not wait([future], WAIT_SECONDS).done:
                still(False)
            return future.result()
        finally:
            future.cancel()

    return wait_for


def streamed_body(request: Request) -> Callable[[Still], Iterator[bytes]]:
    """A body of any size, for a thread to read."""
    loop = asyncio.get_running_loop()
    request.scope[STREAMED] = True

    def body(still: Still) -> Iterator[bytes]:
        wait_for: Callable[[Receive], Message] = _waiter(loop, still)
        while (message := wait_for(request.receive))["type"] == "http.request":
            still(True)
            yield message.get("body", b"")
            if not message.get("more_body"):
                return
        raise Conflict("the client went away")

    return body


async def _transfer(app: App, caller: Caller, org: str, name: str, path: str) -> Transfer:
    return Transfer(app, caller, await to_thread.run_sync(app.context.directory.workspace, org, name), path)


@router.put("/{org}/workspaces/{name}/files", openapi_extra={"requestBody": RAW})
async def upload(
    app: App,
    caller: Worker,
    request: Request,
    org: OrgName,
    name: str,
    path: InWorkspace,
    kind: Annotated[Literal["file", "folder"], Query(description="A folder's body is a tar of its content.")] = "file",
    called: Annotated[
        str, Query(max_length=255, pattern=r"^[^/\x00]*$", description="Its name, if `path` is a folder to put it in.")
    ] = "",
    mode: Annotated[str | None, Query(pattern="^[0-7]{3}$", description="Of a new file or folder, in octal.")] = None,
) -> Uploaded:
    """Nothing is put in place until all has arrived. A folder is merged into one that is there."""
    if called == "..":
        raise Invalid("`called` cannot be `..`")
    transfer = await _transfer(app, caller, org, name, path)
    body = streamed_body(request)(transfer.still)
    with _turn(transfer.workspace.org_id, caller.name):
        mode = mode or ("644" if kind == "file" else "755")
        return Uploaded(**await to_thread.run_sync(transfer.upload, body, kind, called, mode, limiter=_THREADS))


class Download(Response):
    """One that fails after it has begun is left unfinished, which every HTTP client takes for a failure."""

    def __init__(self, caller: Caller, transfer: Transfer) -> None:
        super().__init__()
        self._caller, self._transfer, self._begun = caller, transfer, False

    async def _notice_leaving(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._transfer.abandoned = True

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        wait_for: Callable[[Callable[[], Awaitable[None]]], None] = _waiter(
            asyncio.get_running_loop(), self._transfer.still
        )

        def begin(found: Entry) -> None:
            self._begun = True
            headers = [(name.encode(), value.encode()) for name, value in _headers(found).items()]
            wait_for(lambda: send({"type": "http.response.start", "status": 200, "headers": headers}))

        def pass_on(piece: bytes) -> None:
            wait_for(lambda: send({"type": "http.response.body", "body": piece, "more_body": True}))

        watching = asyncio.create_task(self._notice_leaving(receive))
        try:
            with _turn(self._transfer.workspace.org_id, self._caller.name):
                await to_thread.run_sync(self._transfer.download, begin, pass_on, limiter=_THREADS)
            await send({"type": "http.response.body"})
        except ApplianceError:
            if not self._begun:
                raise
        finally:
            watching.cancel()


def _headers(found: Entry) -> dict[str, str]:
    name = (found.path.rpartition("/")[2] or "root") + (".tar" if found.kind == "folder" else "")
    return {
        "content-type": _BYTES,
        "content-disposition": f"attachment; filename*=UTF-8''{quote(name[-255:], safe='')}",
        KIND_HEADER: found.kind,
        MODE_HEADER: f"{found.mode:03o}",
    } | ({"content-length": str(found.size)} if found.kind == "file" else {})


@router.get("/{org}/workspaces/{name}/files", response_class=Response, responses={200: RAW})
async def download(app: App, caller: Worker, org: OrgName, name: str, path: InWorkspace) -> Response:
    """A file as it is, or a folder as a tar of its content. The header `appliance-kind` says which."""
    return Download(caller, await _transfer(app, caller, org, name, path))
