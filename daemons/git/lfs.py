"""Git LFS. Upstream's addresses and their credentials stay here; a workspace is given the broker's own."""

import hashlib
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO, Annotated, Any, Literal

import msgspec

from appliance.audit.events.git import LfsUploaded
from appliance.config import GIB, MIB
from appliance.errors import ApplianceError, Forbidden, Invalid, NotFound, Unavailable
from appliance.git.gate import file_pieces
from appliance.git.names import Repository
from appliance.git.runner import Job
from appliance.policy.git import Action
from appliance.text import inert
from daemons.common.streams import only
from daemons.git import checks
from daemons.git.client import Client
from daemons.git.exchange import Exchange
from daemons.git.fetching import open_for_reading, open_for_writing
from daemons.git.remote import Remote

MEDIA_TYPE = "application/vnd.git-lfs+json"
LARGEST_OBJECT = 5 * GIB
_ACTION_SECONDS = 120
_RETRY_SECONDS = 30
_MOST_REMEMBERED = 5000
_JSON = {"accept": MEDIA_TYPE, "content-type": MEDIA_TYPE}


class _Pointer(msgspec.Struct):
    oid: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]
    size: Annotated[int, msgspec.Meta(ge=0)]


class _Batch(msgspec.Struct):
    operation: Literal["download", "upload"]
    objects: Annotated[list[_Pointer], msgspec.Meta(max_length=1000)]


class _Action(msgspec.Struct):
    href: str
    header: dict[str, str] | None = None

    @property
    def headers(self) -> dict[str, str]:
        framing = ("host", "content-length", "transfer-encoding")
        return {name.lower(): value for name, value in (self.header or {}).items() if name.lower() not in framing}


class _Error(msgspec.Struct):
    code: int
    message: str


class _Offer(_Pointer):
    actions: dict[str, _Action] | None = None
    error: _Error | None = None


class _Offers(msgspec.Struct):
    objects: list[_Offer]


def explain_in_json(exchange: Exchange) -> None:
    def explain(error: ApplianceError) -> None:
        # git-lfs takes a 422 for an upload to be about its content type, and does not fail.
        status = 400 if exchange.method == "PUT" and error.status < 500 else error.status
        exchange.respond_json(status, {"message": f"appliance: {error}"}, MEDIA_TYPE)

    exchange.explain = explain


async def _ask(remote: Remote, operation: str, pointers: list[_Pointer]) -> list[_Offer]:
    request = msgspec.json.encode({"operation": operation, "transfers": ["basic"], "objects": pointers})
    async with remote.request("info/lfs/objects/batch", _JSON, [request]) as reply:
        try:
            return msgspec.json.decode(await reply.read(16 * MIB), type=_Offers).objects
        except msgspec.DecodeError:
            raise Unavailable(f"{reply.host} did not answer as an LFS server does") from None


async def _actions(client: Client, remote: Remote, operation: str, pointer: _Pointer) -> dict[str, _Action]:
    key = (operation, remote.repository, remote.binding, pointer.oid)
    if actions := client.recall(key):
        del client.notes[key]
        return dict(actions)
    for offer in await _ask(remote, operation, [pointer]):
        if offer.error:
            raise NotFound(f"{remote.repository.host} answered: {inert(offer.error.message)[:300]}")
        return offer.actions or {}
    raise Unavailable(f"{remote.repository.host} said nothing of {pointer.oid}")


async def batch(client: Client, exchange: Exchange, repository: Repository) -> None:
    try:
        asked = msgspec.json.decode(await exchange.read(MIB), type=_Batch)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Invalid(f"that is not an LFS batch: {error}") from None
    operation = asked.operation
    if operation == "upload":
        remote = await open_for_writing(
            client, exchange, repository, f"which of {len(asked.objects)} LFS objects it has"
        )
    else:
        remote = await open_for_reading(client, exchange, repository, f"{len(asked.objects)} LFS objects")

    def replaced(offer: _Offer) -> dict[str, Any]:
        own: dict[str, Any] = {"oid": offer.oid, "size": offer.size, "authenticated": True}
        if (refusal := client.recall(("refused", repository, offer.oid))) and operation == "upload":
            del client.notes["refused", repository, offer.oid]
            return own | {"error": _Error(Forbidden.status, f"appliance: {refusal}")}
        if offer.error or operation not in (offer.actions or {}):
            return own | ({"error": offer.error} if offer.error else {})
        if len(client.notes) < _MOST_REMEMBERED:
            client.remember((operation, repository, remote.binding, offer.oid), offer.actions, _ACTION_SECONDS)
        href = f"http://{repository}.git/info/lfs/objects/{offer.oid}/{offer.size}"
        return own | {"actions": {operation: {"href": href}}}

    offers = await _ask(remote, operation, asked.objects)
    exchange.respond_json(200, {"transfer": "basic", "objects": list(map(replaced, offers))}, MEDIA_TYPE)


async def download(client: Client, exchange: Exchange, repository: Repository, oid: str, size: str) -> None:
    listed = client.recall(("download", repository, client.rights.to_read(repository), oid))
    remote = await open_for_reading(client, exchange, repository, "" if listed else "1 LFS object")
    action = (await _actions(client, remote, "download", _Pointer(oid, int(size)))).get("download")
    if action is None:
        raise NotFound(f"{repository.short} has no LFS object {oid}")
    async with client.broker.upstream.download(
        client.org_id, action.href, action.headers | only(exchange.headers, "range")
    ) as reply:
        if reply.status not in (200, 206):
            raise Unavailable(f"{reply.host} answered {reply.status} for the LFS object {oid}")
        headers = only(reply.headers, "content-length", "content-range") | {"content-type": "application/octet-stream"}
        await exchange.relay(reply.status, headers, reply.body())


async def upload(client: Client, exchange: Exchange, repository: Repository, oid: str, size: str) -> None:
    try:
        await _take(client, exchange, repository, oid, size)
    except (Forbidden, Invalid) as error:
        # git-lfs tries a failed upload again and again, each time after a batch. Only that can tell it to stop.
        client.remember(("refused", repository, oid), str(error), _RETRY_SECONDS)
        raise


async def _take(client: Client, exchange: Exchange, repository: Repository, oid: str, size: str) -> None:
    """Content that the gate objects to waits on the host, and is judged with the push that points to it."""
    remote, storage = await open_for_writing(client, exchange, repository), client.broker.storage
    if int(size) > LARGEST_OBJECT:
        raise Invalid(f"an LFS object may be at most {LARGEST_OBJECT // GIB} GB")
    storage.require_room(int(size))
    digest = hashlib.sha256()

    async def hashed() -> AsyncIterator[bytes]:
        async for piece in exchange.body():
            digest.update(piece)
            yield piece

    with storage.folder() as folder, (folder / oid).open("w+b") as file:
        await storage.spool(hashed(), file, int(size), "this LFS object")
        if (digest.hexdigest(), file.tell()) != (oid, int(size)):
            raise Invalid(f"what was sent is not the LFS object {oid}; `git lfs fsck` shows damage")
        objection = await _objection(client, folder / oid)
        if objection and client.is_pushing(repository):
            assert remote.binding
            await client.broker.in_thread(lambda: os.fsync(file.fileno()), Job())
            storage.stage(folder / oid, client.subject.workspace_id, remote.binding, repository)
        else:
            request = await _clear_alone(client, repository, oid, *objection) if objection else None
            await _forward(client, remote, oid, file, objection[1] if objection else "")
            if request:
                await checks.spend_approval(client, request)
    exchange.respond(200, {}, b"")


async def _objection(client: Client, path: Path) -> tuple[Action, str] | None:
    gate, job = client.rights.gate, Job()
    if gate and "secrets" in gate.actions:
        secrets = client.broker.scanner.scan(job, file_pieces(path))
        if found := await client.broker.in_thread(lambda: next(secrets, None), job):
            action = "hold" if gate.second_person and gate.actions["secrets"] == "warn" else gate.actions["secrets"]
            return action, f"it holds a secret ({found[1].kind}) on line {found[1].line}"
    return ("hold", "the profile is strict") if gate and gate.second_person else None


async def _clear_alone(client: Client, repository: Repository, oid: str, action: Action, why: str) -> str | None:
    """For `git lfs push`, which has no push to wait with. Return the approval that it relies on, if any."""
    refused = f"the LFS object {oid} was not uploaded: {why}"
    if action == "warn":
        return None
    if action == "block":
        raise Forbidden(f"{refused}; `git lfs ls-files --all --long` names its file")
    summary = checks.asking(client, f"upload the LFS object {oid} to {repository.short}; held because {why}")
    standing = await checks.ask_approval(client, [str(repository), oid, why], summary, detail="")
    if standing.state == "pending":
        raise Forbidden(f"{refused}; run this again after an admin's `appliance approvals allow {standing.request}`")
    if standing.state != "allowed":
        raise Forbidden(f"{refused}, and {standing.decided_by} denied it")
    return standing.request


async def forward_staged(client: Client, remote: Remote, path: Path) -> None:
    with path.open("rb") as file:
        await _forward(client, remote, path.name, file)
    path.unlink(missing_ok=True)


async def _forward(client: Client, remote: Remote, oid: str, file: IO[bytes], despite: str = "") -> None:
    pointer = _Pointer(oid, os.fstat(file.fileno()).st_size)
    await client.record(
        LfsUploaded(
            **client.identity,
            outcome="allow",
            reason=despite,
            repository=str(remote.repository),
            object=oid,
            bytes=pointer.size,
        )
    )
    actions = await _actions(client, remote, "upload", pointer)
    steps: list[tuple[str, str, dict[str, str], bytes | IO[bytes]]] = [
        ("upload", "PUT", {"content-type": "application/octet-stream"}, file),
        ("verify", "POST", _JSON, msgspec.json.encode(pointer)),
    ]
    for name, method, headers, body in steps:
        if action := actions.get(name):
            sent = headers | action.headers
            async with client.broker.upstream.request(client.org_id, method, action.href, sent, [body], True) as reply:
                if reply.status >= 300:
                    raise Unavailable(f"{reply.host} answered {reply.status} to the {name} of the LFS object {oid}")
                await reply.read(MIB)
