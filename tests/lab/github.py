"""The lab's GitHub as tests see and steer it. A `repo` is `owner/name`."""

import base64
import hashlib
import json
import os
import socket
from contextlib import contextmanager
from pathlib import Path

from tests.lab.commands import LabError, call
from tests.lab.outside.services.github.plumbing import IDENTITY
from tests.lab.outside.services.github.sites import CONTROL_SOCKET, GITEA_HOST, GITEA_TOKEN
from tests.lab.outside.services.github.state import APP_ID

APP_KEY = "/root/github-app.pem"
GIT_ENVIRONMENT = {"PATH": os.defpath, **IDENTITY}


class GitHub:
    def __init__(self, lab):
        self.lab = lab

    def create_repo(self, repo, private=True, empty=False):
        """With a README commit on `main`, unless `empty`. A new owner has the App installed."""
        self._ask("create_repo", repo, private, empty)
        return repo

    def path(self, repo):
        """Upstream's bare repository, on this machine."""
        return Path(self._ask("path", repo))

    def git(self, repo, *arguments, input=""):
        """What git prints in upstream's bare repository, stripped. No hook runs."""
        return call("git", "-C", self.path(repo), *arguments, input=input, env=GIT_ENVIRONMENT).strip()

    def direct_url(self, repo):
        """With a credential that may do everything, for use on the lab host."""
        return f"https://lab:{GITEA_TOKEN}@{GITEA_HOST}/{repo}.git"

    def protect(self, repo, branch):
        """Gitea refuses, as a whole, any push that touches the branch."""
        self._ask("protect", repo, branch)

    def refuse_refs(self, repo, *refs):
        """Upstream refuses these full ref names, and takes the rest of a push that is not atomic."""
        (self.path(repo) / "refused-refs").write_text("".join(f"{ref}\n" for ref in refs))

    def set_outage(self, owner, how, matching=""):
        """For the owner's requests whose `METHOD /path?query` has a match for the pattern.

        `"503"` answers git, LFS and the API so. `"cut"` carries out a push, fetch or LFS download and cuts its
        answer short, a push's before the report. None ends the outage.
        """
        if how not in ("503", "cut", None):
            raise LabError(f'an outage is "503", "cut" or None, not {how!r}')
        self._ask("set_outage", owner, how, matching)

    @contextmanager
    def outage(self, owner, how="503", matching=""):
        self.set_outage(owner, how, matching)
        try:
            yield
        finally:
            self.set_outage(owner, None)

    def set_token_lifetime(self, owner, seconds):
        """For tokens minted from now on."""
        self._ask("set_token_lifetime", owner, seconds)

    def expire_tokens(self, owner):
        """Those minted so far stop working, whatever their holders were told."""
        self._ask("expire_tokens", owner)

    def install(self, owner, permissions=None, repositories=None, suspended=False, app=APP_ID):
        """Install the App, or change its installation. By default it has all its permissions and repositories."""
        self._ask("install", owner, app, permissions, repositories, suspended)

    def uninstall(self, owner, app=APP_ID):
        self._ask("uninstall", owner, app)

    def apps(self):
        """`id`, `name` and `permissions` of each, oldest first. One made from a manifest is installed nowhere."""
        return self._ask("apps")

    def tokens(self, owner):
        """All minted, oldest first: `token`, `repositories` (None for all), `permissions`, `expires`, `revoked`."""
        return self._ask("tokens", owner)

    def has_lfs_object(self, repo, content):
        return self._ask("has_lfs_object", repo, hashlib.sha256(content).hexdigest(), len(content))

    def pulls(self, repo):
        """Oldest first: `number`, `node_id`, `title`, `body`, `state`, `author`, `head`, `base`, `draft`, `comments`.

        The state is `open`, `closed` or `merged`, and a comment is its text.
        """
        return [topic for topic in self._ask("topics", repo) if topic["head"]]

    def issues(self, repo):
        """As `pulls` gives them."""
        return [topic for topic in self._ask("topics", repo) if not topic["head"]]

    def node_id(self, repo):
        return self._ask("node_id", repo)

    def add_release(self, repo, tag, assets):
        """The assets map file names to bytes. A tag that is not there yet is put on `main`."""
        self._ask("add_release", repo, tag, {name: base64.b64encode(data).decode() for name, data in assets.items()})

    def add_check_run(self, repo, revision, name, conclusion="success"):
        """On the commit that the revision names now. With no conclusion it is still in progress."""
        self._ask("add_check_run", repo, revision, name, conclusion)

    def _ask(self, name, *arguments):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(f"/proc/{self.lab.plan.pid('keeper')}/root{CONTROL_SOCKET}")
            connection.sendall(json.dumps([name, arguments]).encode() + b"\n")
            with connection.makefile() as replies:
                reply = json.load(replies)
        if "error" in reply:
            raise LabError(f"the GitHub stand-in could not {name}:\n{reply['error']}")
        return reply["result"]
