"""Which part of the broker a request is for."""

import re

from appliance.errors import NotFound
from appliance.git.names import repository_at
from daemons.git import fetching, gh, lfs, pushing
from daemons.git.client import Client
from daemons.git.exchange import Exchange
from daemons.git.mirrors import Mirrors
from daemons.git.remote import RECEIVE, UPLOAD

_GIT = re.compile(rf"/+(.+?)/+(info/refs|{UPLOAD}|{RECEIVE}|info/lfs/.*)")
_LFS_OBJECT = re.compile(r"info/lfs/objects/([0-9a-f]{64})/([0-9]{1,15})")


async def handle(mirrors: Mirrors, client: Client, exchange: Exchange) -> None:
    if api := gh.route(client.rights, exchange):
        return await gh.serve(client, exchange, *api)
    found = _GIT.fullmatch(exchange.path[:1024])
    if not found:
        raise NotFound("the git broker serves git, Git LFS and the API that gh uses, and no other address")
    if found[2].startswith("info/lfs/"):
        lfs.explain_in_json(exchange)
    repository = repository_at(exchange.host, found[1])
    wanted = _LFS_OBJECT.fullmatch(found[2])
    match exchange.method, found[2]:
        case "GET", "info/refs" if exchange.query == f"service={UPLOAD}":
            return await fetching.advertise(client, exchange, repository)
        case "GET", "info/refs" if exchange.query == f"service={RECEIVE}":
            return await pushing.advertise(mirrors, client, exchange, repository)
        case "POST", "git-upload-pack":
            return await fetching.upload_pack(client, exchange, repository)
        case "POST", "git-receive-pack":
            return await pushing.receive_pack(mirrors, client, exchange, repository)
        case "POST", "info/lfs/objects/batch":
            return await lfs.batch(client, exchange, repository)
        case "GET", _ if wanted:
            return await lfs.download(client, exchange, repository, wanted[1], wanted[2])
        case "PUT", _ if wanted:
            return await lfs.upload(client, exchange, repository, wanted[1], wanted[2])
    raise NotFound("the git broker serves neither LFS locks nor git's dumb protocol")
