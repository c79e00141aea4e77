"""GitHub Apps. Their keys stay here, and so does any JWT, which could mint a token for everything.

The git broker dials and hands the socket over. TLS ends here, so it can neither read nor redirect the exchange.
"""

import http.client
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import jwt
import msgspec

from appliance.audit.events import PLATFORM_CHAIN, CredentialSet
from appliance.errors import ApplianceError, Conflict, Forbidden, Invalid, NotFound, Unavailable
from appliance.files import sync_directory, write_atomically
from appliance.git.app import NEEDED, lacking
from appliance.git.names import api_root, parse_git_host
from appliance.text import inert
from appliance.wire import audit
from appliance.wire.hostd import App, Installation, MintToken, StageApp, Token

ANSWER_SECONDS = 20
_LARGEST_ANSWER = 4 << 20
_PAGE = 100

T = TypeVar("T")


class _Key(msgspec.Struct):
    id: int
    pem: str


class _Minted(msgspec.Struct):
    token: str
    expires_at: datetime


class _Api:
    def __init__(self, host: str, connection: http.client.HTTPConnection) -> None:
        self._host = host
        self._connection = connection
        self._headers = {"Accept": "application/vnd.github+json", "User-Agent": "appliance"}

    def sign_in(self, key: _Key) -> None:
        now = int(time.time())
        signed = jwt.encode({"iat": now - 60, "exp": now + 480, "iss": str(key.id)}, key.pem, "RS256")
        self._headers["Authorization"] = f"Bearer {signed}"

    def call(self, method: str, path: str, answer: type[T], body: Any = None) -> T:
        payload = None if body is None else msgspec.json.encode(body)
        headers = self._headers | ({"Content-Type": "application/json"} if payload else {})
        self._connection.request(method, urlsplit(api_root(self._host)).path + path, payload, headers)
        response = self._connection.getresponse()
        content = response.read(_LARGEST_ANSWER)
        if response.status < 300:
            return msgspec.json.decode(content, type=answer)
        said = inert(msgspec.json.decode(content, type=dict).get("message"))[:300] if content[:1] == b"{" else ""
        kind = {301: NotFound, 401: Forbidden, 403: Forbidden, 404: NotFound, 422: Invalid}.get(
            response.status, Unavailable
        )
        check = (
            "; check the App's id and key, and this host's clock" if response.status == 401 or path == "/app" else ""
        )
        raise kind(f"{self._host} answered {response.status} {said}".strip() + check)


class GitHubApps:
    def __init__(self, folder: Path, trusted: Path) -> None:
        self._folder = folder
        self._trusted = trusted
        self._staged: dict[str, StageApp] = {}
        self._storing = threading.Lock()

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self._trusted)

    def _path(self, host: str) -> Path:
        return self._folder / f"github-{parse_git_host(host)}.json"

    def _key(self, host: str) -> _Key:
        try:
            return msgspec.json.decode(self._path(host).read_bytes(), type=_Key)
        except FileNotFoundError:
            raise Conflict(f"{host} has no App; the operator connects one with `appliance github connect`") from None

    @contextmanager
    def _api(self, host: str, dialled: socket.socket) -> Iterator[_Api]:
        root = urlsplit(api_root(host))
        try:
            with closing(http.client.HTTPSConnection(root.netloc, context=self._tls)) as connection:
                dialled.settimeout(ANSWER_SECONDS)
                # Root never dials for itself.
                connection.auto_open = 0
                connection.sock = self._tls.wrap_socket(dialled, server_hostname=root.hostname)
                yield _Api(host, connection)
        except (OSError, http.client.HTTPException, msgspec.DecodeError) as error:
            raise Unavailable(f"{root.netloc} did not answer as GitHub does: {error}") from error

    def stage(self, request: StageApp) -> None:
        """It replaces the App in use only once GitHub has accepted it."""
        self._staged[request.host] = request

    def remove(self, host: str) -> None:
        self._path(host).unlink(missing_ok=True)
        sync_directory(self._folder)

    def inspect(self, host: str, staged: bool, dialled: socket.socket) -> App:
        request = self._staged.pop(host, None) if staged else None
        if staged and request is None:
            raise Conflict("hostd restarted meanwhile; run the command again")
        with self._api(host, dialled) as api:
            if request is None:
                key = self._key(host)
            elif request.code:
                key = api.call("POST", f"/app-manifests/{quote(request.code, safe='')}/conversions", _Key)
                # GitHub gives this key once, so it is kept whatever happens next.
                self._store(request, key)
            else:
                key = _Key(request.app_id, request.key)
            api.sign_in(key)
            app = api.call("GET", "/app", App)
            while len(app.installations) % _PAGE == 0:
                number = len(app.installations) // _PAGE + 1
                page = api.call("GET", f"/app/installations?per_page={_PAGE}&page={number}", list[Installation])
                app.installations += page
                if not page:
                    break
        if request and not request.code:
            if missing := lacking(app.permissions, NEEDED):
                raise Invalid(f"the App {inert(app.slug)} lacks {missing}; add that in its settings on {host}")
            self._store(request, key)
        return app

    def _store(self, request: StageApp, key: _Key) -> None:
        with self._storing:
            audit.record(CredentialSet(chain=PLATFORM_CHAIN, actor=request.actor, name=f"{request.host} App {key.id}"))
            write_atomically(self._path(request.host), msgspec.json.encode(key))

    def mint(self, request: MintToken, dialled: socket.socket) -> Token:
        # GitHub takes an empty list to mean everything.
        if not request.repositories or "contents" not in request.permissions:
            raise Forbidden("a token must name its repositories and its permissions")
        key, where = self._key(request.host), f"{request.host}/{request.owner}"
        with self._api(request.host, dialled) as api:
            api.sign_in(key)
            installation = _installation(api, request.owner, where)
            if installation.account.id != request.github_id:
                raise Forbidden(
                    f"{where} is now another account than the one that was bound; bind it again if it is yours"
                )
            if missing := lacking(installation.permissions, {"contents": request.permissions["contents"]}):
                raise Forbidden(f"the App's installation on {where} lacks {missing}; see `appliance github status`")
            # What else the installation lacks, GitHub refuses when it is needed, and says so.
            permissions = {
                name: level if installation.permissions[name] != "read" else "read"
                for name, level in request.permissions.items()
                if name in installation.permissions
            }
            repositories = list(request.repositories)
            try:
                minted = _mint(api, installation, repositories, permissions)
            except Invalid as error:
                # GitHub refuses the whole token over one repository that is gone, and does not say which.
                repositories = [name for name in repositories if _reaches(api, installation, name)]
                if not repositories:
                    names = ", ".join(request.repositories[:10])
                    raise Invalid(f"the App cannot reach {names} of {where}: {error}") from None
                minted = _mint(api, installation, repositories, permissions)
        short = permissions != request.permissions or len(repositories) < len(request.repositories)
        return Token(minted.token, minted.expires_at.timestamp(), short)


def _mint(api: _Api, installation: Installation, repositories: list[str], permissions: dict[str, str]) -> _Minted:
    body = {"repositories": repositories, "permissions": permissions}
    return api.call("POST", f"/app/installations/{installation.id}/access_tokens", _Minted, body)


def _reaches(api: _Api, installation: Installation, name: str) -> bool:
    with suppress(NotFound):
        path = f"/repos/{installation.account.login}/{quote(name, safe='')}/installation"
        return api.call("GET", path, Installation).id == installation.id
    return False


def _installation(api: _Api, owner: str, where: str) -> Installation:
    for kind in ("orgs", "users"):
        try:
            return api.call("GET", f"/{kind}/{quote(owner, safe='')}/installation", Installation)
        except NotFound:
            continue
    raise ApplianceError(f"the App is not installed on {where}; `appliance github status` says where to install it")
