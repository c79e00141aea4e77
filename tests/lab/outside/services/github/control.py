"""What tests ask of the stand-in, over a socket that the lab host cannot reach. tests/lab/github.py is its client."""

import base64
import json
import socketserver
import threading
import time
import traceback

from tests.lab.outside.services.github import state
from tests.lab.outside.services.github.git_http import BATCH, LFS_JSON
from tests.lab.outside.services.github.plumbing import DEFAULT_BRANCH, Bare
from tests.lab.outside.services.github.sites import CONTROL_SOCKET


class Controls:
    def __init__(self, hub):
        self.hub = hub

    def create_repo(self, repo, private, empty):
        self.hub.gitea.create_repository(repo, private, empty)
        self.hub.add_repository(repo, private)

    def path(self, repo):
        return str(self.hub.gitea.path_of(repo))

    def protect(self, repo, branch):
        self.hub.gitea.api("POST", f"/repos/{repo}/branch_protections", rule_name=branch, enable_push=False)

    def set_outage(self, owner, how, matching):
        owner = self.hub.owner(owner)
        owner.outage, owner.outage_matching = how, matching

    def set_token_lifetime(self, owner, seconds):
        self.hub.owner(owner).token_seconds = seconds

    def expire_tokens(self, owner):
        for token in self._tokens_of(owner):
            token.expires = time.time()

    def install(self, owner, app, permissions, repositories, suspended):
        owner, app = self.hub.owner(owner), self.hub.apps[app]
        fresh = state.Installation(app, owner, app.permissions)
        installation = self.hub.installations.setdefault((app.id, owner.login.lower()), fresh)
        installation.permissions = app.permissions if permissions is None else {"metadata": "read", **permissions}
        installation.selected = repositories
        installation.suspended_at = state.timestamp() if suspended else None

    def uninstall(self, owner, app):
        del self.hub.installations[app, self.hub.owner(owner).login.lower()]

    def apps(self):
        return [{"id": app.id, "name": app.name, "permissions": app.permissions} for app in self.hub.apps.values()]

    def tokens(self, owner):
        return [
            {"token": token.secret, **token.scope, "expires": token.expires, "revoked": token.revoked}
            for token in self._tokens_of(owner)
        ]

    def has_lfs_object(self, repo, oid, size):
        gitea = self.hub.gitea
        headers = {"Authorization": gitea.authorization(), "Accept": LFS_JSON, "Content-Type": LFS_JSON}
        asked = json.dumps({"operation": "download", "objects": [{"oid": oid, "size": size}]}).encode()
        _, body = gitea.request("POST", f"/{repo}.git/{BATCH}", asked, headers)
        return "download" in json.loads(body)["objects"][0].get("actions", {})

    def topics(self, repo):
        names = ("number", "node_id", "title", "body", "state", "author", "head", "base", "draft")
        return [
            {name: getattr(topic, name) for name in names} | {"comments": [each["body"] for each in topic.comments]}
            for topic in self.hub.repository(repo).topics
        ]

    def node_id(self, repo):
        return self.hub.repository(repo).node_id

    def add_release(self, repo, tag, assets):
        repository = self.hub.repository(repo)
        if not (bare := Bare(self.hub, repository)).resolve(f"refs/tags/{tag}"):
            bare.create_ref(f"refs/tags/{tag}", bare.tip(DEFAULT_BRANCH))
        assets = [state.Asset(name, base64.b64decode(content)) for name, content in assets.items()]
        repository.releases.append(state.Release(tag, assets))

    def add_check_run(self, repo, revision, name, conclusion):
        repository = self.hub.repository(repo)
        oid = Bare(self.hub, repository).text("rev-parse", "--verify", revision)
        outcome = {"status": "completed" if conclusion else "in_progress", "conclusion": conclusion}
        repository.check_runs.append({"id": state.new_id(), "name": name, "head_sha": oid, **outcome})

    def _tokens_of(self, owner):
        return [token for token in list(self.hub.tokens.values()) if token.installation.owner is self.hub.owner(owner)]


def serve(hub):
    controls = Controls(hub)

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            name, arguments = json.loads(self.rfile.readline())
            try:
                reply = {"result": getattr(controls, name)(*arguments)}
            except Exception:
                reply = {"error": traceback.format_exc()}
            self.wfile.write(json.dumps(reply).encode())

    threading.Thread(target=socketserver.ThreadingUnixStreamServer(CONTROL_SOCKET, Handler).serve_forever).start()
