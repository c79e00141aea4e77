"""What GitHub knows and Gitea does not: Apps, installations, tokens and who may do what."""

import functools
import itertools
import re
import secrets
import time
from dataclasses import dataclass, field

from tests.lab.outside.services.github import jwt
from tests.lab.outside.services.github.exchange import Refusal

APP_ID = 4242
APP_PERMISSIONS = {
    **dict.fromkeys(("contents", "pull_requests", "issues", "workflows"), "write"),
    **dict.fromkeys(("checks", "statuses", "actions", "metadata"), "read"),
}
LEVELS = {"read": 1, "write": 2, "admin": 3}
TICKET_SECONDS = 600
NOT_ACCESSIBLE = "Resource not accessible by integration"

new_id = itertools.count(10_000).__next__


def new_node_id(prefix):
    return f"{prefix}_{secrets.token_urlsafe(12)}"


def timestamp(seconds=None):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def covers(permissions, name, level):
    return LEVELS.get(permissions.get(name), 0) >= LEVELS[level]


@dataclass
class App:
    id: int
    name: str
    pem: str
    permissions: dict

    @property
    def slug(self):
        return re.sub(r"[^a-z0-9]+", "-", self.name.lower())

    @property
    def client_id(self):
        return f"Iv23lab{self.id}"

    @functools.cached_property
    def modulus(self):
        return jwt.modulus_of(self.pem)


@dataclass
class Owner:
    login: str
    id: int = field(default_factory=new_id)
    token_seconds: float = 3600
    outage: str | None = None
    outage_matching: str = ""

    def is_out(self, how, exchange):
        return self.outage == how and re.search(self.outage_matching, f"{exchange.method} {exchange.handler.path}")

    def check_available(self, exchange):
        if self.is_out("503", exchange):
            raise Refusal(503, "No server is currently available to service your request.")


@dataclass(eq=False)
class Repository:
    owner: Owner
    name: str
    private: bool
    id: int = field(default_factory=new_id)
    node_id: str = field(default_factory=lambda: new_node_id("R"))
    # Issues and pull requests, which share one series of numbers.
    topics: list = field(default_factory=list)
    releases: list = field(default_factory=list)
    check_runs: list = field(default_factory=list)

    @property
    def full_name(self):
        return f"{self.owner.login}/{self.name}"


@dataclass
class Asset:
    name: str
    content: bytes
    id: int = field(default_factory=new_id)


@dataclass
class Release:
    tag: str
    assets: list
    id: int = field(default_factory=new_id)
    created_at: str = field(default_factory=timestamp)


@dataclass
class Installation:
    app: App
    owner: Owner
    permissions: dict
    # The names of the repositories that it covers, if not all.
    selected: list | None = None
    suspended_at: str | None = None
    id: int = field(default_factory=new_id)

    def includes(self, repository):
        return repository.owner is self.owner and (self.selected is None or repository.name in self.selected)


@dataclass
class Token:
    secret: str
    installation: Installation
    repositories: list | None
    permissions: dict
    expires: float
    revoked: bool = False

    @property
    def login(self):
        return f"{self.installation.app.slug}[bot]"

    @property
    def scope(self):
        names = None if self.repositories is None else [each.full_name for each in self.repositories]
        return {"owner": self.installation.owner.login, "repositories": names, "permissions": self.permissions}

    def includes(self, repository):
        return self.installation.includes(repository) and (self.repositories is None or repository in self.repositories)


def sees(token, repository):
    return not repository.private or bool(token and token.includes(repository))


def may(token, repository, name, level):
    if level == "read" and not repository.private:
        return True
    return bool(token and token.includes(repository) and covers(token.permissions, name, level))


def require(token, repository, name, level):
    if not may(token, repository, name, level):
        raise Refusal(403, NOT_ACCESSIBLE) if token else Refusal(401, "Requires authentication")


def require_for_writing(token, repository, paths):
    require(token, repository, "contents", "write")
    if any(path.startswith(".github/workflows/") for path in paths):
        require(token, repository, "workflows", "write")


class Hub:
    def __init__(self, gitea, app_key, seeded, graphql_layer):
        self.gitea, self.graphql_layer = gitea, graphql_layer
        self.apps = {APP_ID: App(APP_ID, "Lab appliance", app_key, APP_PERMISSIONS)}
        self.owners, self.repositories, self.installations, self.tokens = {}, {}, {}, {}
        self.manifests, self._tickets = {}, {}
        for full_name, private in seeded.items():
            self.add_repository(full_name, private)

    def owner(self, login):
        """Made on first mention, with the lab's App installed."""
        if login.lower() not in self.owners:
            owner = self.owners[login.lower()] = Owner(login)
            self.installations[APP_ID, login.lower()] = Installation(self.apps[APP_ID], owner, APP_PERMISSIONS)
        return self.owners[login.lower()]

    def add_repository(self, full_name, private):
        owner, name = full_name.split("/")
        self.repositories[full_name.lower()] = Repository(self.owner(owner), name, private)

    def repository(self, full_name):
        return self.repositories.get(full_name.lower())

    def mint(self, installation, repositories, permissions):
        # As long as GitHub's, and with the same punctuation.
        secret = f"ghs_{installation.app.id}_LABSECRET" + ".".join(secrets.token_urlsafe(120) for _ in range(3))
        expires = time.time() + installation.owner.token_seconds
        self.tokens[secret] = Token(secret, installation, repositories, {"metadata": "read", **permissions}, expires)
        return self.tokens[secret]

    def valid_token(self, secret):
        token = self.tokens.get(secret)
        if not token or token.revoked or token.expires <= time.time():
            raise Refusal(401, "Bad credentials")
        installation = token.installation
        if self.installations.get((installation.app.id, installation.owner.login.lower())) is not installation:
            raise Refusal(401, "Bad credentials")
        if installation.suspended_at:
            raise Refusal(403, "This installation has been suspended")
        return token

    def issue_ticket(self, method, url, target):
        """A short-lived secret that is good for one method and URL."""
        secret = f"LABSECRET{secrets.token_hex(16)}"
        self._tickets[secret, method, url] = target, time.time() + TICKET_SECONDS
        return secret

    def redeem_ticket(self, secret, exchange):
        url = f"https://{exchange.handler.host}{exchange.path}"
        target, expires = self._tickets.get((secret, exchange.method, url), (None, 0))
        if expires <= time.time():
            raise Refusal(403, "The signature is missing, wrong or has expired")
        return target
