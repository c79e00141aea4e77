"""Git's smart HTTP and LFS, behind GitHub's checks."""

import json
import re
from urllib.parse import urlsplit

from tests.lab.outside.services.github import gitea, state
from tests.lab.outside.services.github.exchange import Refusal
from tests.lab.outside.services.github.relay import relay

PATH = re.compile(r"/([\w.-]+/[\w.-]+?)(?:\.git)?/(info/refs|git-upload-pack|git-receive-pack|info/lfs/[\w/]+)")
SERVICES = ("git-upload-pack", "git-receive-pack")
BATCH = "info/lfs/objects/batch"
LFS_JSON = "application/vnd.git-lfs+json"
METHOD_OF_ACTION = {"download": "GET", "upload": "PUT", "verify": "POST"}


def answer(exchange):
    if not (found := PATH.fullmatch(exchange.path)):
        raise Refusal(404, "Not Found")
    full_name, endpoint = found.groups()
    repository, token = _admit(exchange, full_name, _level_needed(exchange, endpoint))
    may_change_workflows = state.may(token, repository, "workflows", "write")
    authorization = exchange.hub.gitea.authorization(gitea.EVERYTHING if may_change_workflows else gitea.NO_WORKFLOWS)
    path = f"/{repository.full_name}.git/{endpoint}"
    if endpoint == BATCH:
        _answer_batch(exchange, repository, path, authorization)
    else:
        query = urlsplit(exchange.handler.path).query
        cut = endpoint in SERVICES and repository.owner.is_out("cut", exchange)
        relay(exchange, f"{path}?{query}" if query else path, authorization, cut)


def answer_for_storage(exchange):
    """The second host, which knows only the headers that a batch's answer gave."""
    repository, path = exchange.hub.redeem_ticket(exchange.secret, exchange)
    repository.owner.check_available(exchange)
    relay(exchange, path, exchange.hub.gitea.authorization(), repository.owner.is_out("cut", exchange))


def refuse(exchange, refusal):
    challenge = {"WWW-Authenticate": 'Basic realm="GitHub"'} if refusal.status == 401 else {}
    if "/info/lfs/" in exchange.path:
        exchange.reply_json(refusal.status, {"message": refusal.message}, LFS_JSON, challenge)
    else:
        exchange.reply(refusal.status, f"{refusal.message}\n".encode(), headers=challenge)


def _level_needed(exchange, endpoint):
    if endpoint == BATCH:
        return "read" if exchange.fields.get("operation") == "download" else "write"
    if endpoint.startswith("info/lfs/locks"):
        return "read" if exchange.method == "GET" else "write"
    service = exchange.query.get("service") if endpoint == "info/refs" else endpoint
    if service not in SERVICES:
        raise Refusal(403, "Only the smart protocol and the LFS batch API are served.")
    return "read" if service == "git-upload-pack" else "write"


def _admit(exchange, full_name, level):
    repository = exchange.hub.repository(full_name)
    if repository:
        repository.owner.check_available(exchange)
    if exchange.scheme not in ("", "basic"):
        raise Refusal(401, "Git takes a token as the password of basic authentication.")
    token = exchange.token
    if repository and state.may(token, repository, "contents", level):
        return repository, token
    if not token:
        raise Refusal(401, "Authentication required.")
    if not repository or not state.sees(token, repository):
        raise Refusal(404, "Repository not found.")
    raise Refusal(403, "Write access to repository not granted.")


def _answer_batch(exchange, repository, path, authorization):
    headers = {"Authorization": authorization, "Accept": exchange.headers.get("Accept", ""), "Content-Type": LFS_JSON}
    status, body = exchange.hub.gitea.request("POST", path, exchange.body, headers)
    if status != 200:
        raise Refusal(status, body.decode())
    batch = json.loads(body)
    for entry in batch.get("objects") or []:
        for name, action in entry.get("actions", {}).items():
            href = f"https://{exchange.site.lfs_host}/{repository.full_name}/objects/{entry['oid']}"
            href += "/verify" if name == "verify" else ""
            target = repository, urlsplit(action["href"]).path
            header = {"Authorization": f"RemoteAuth {exchange.hub.issue_ticket(METHOD_OF_ACTION[name], href, target)}"}
            header |= {"Accept": LFS_JSON} if name == "verify" else {}
            entry["actions"][name] = {"href": href, "header": header, "expires_in": state.TICKET_SECONDS}
    exchange.reply_json(200, batch, LFS_JSON)
