"""Git hosts, repository owners and repositories, as people and clients write them."""

import re
from typing import NamedTuple

from appliance.errors import Invalid
from appliance.policy.hosts import Host, authority, parse_authority

GITHUB = "github.com"
LONGEST_ADDRESS = 512

_SEGMENT = re.compile(r"(?!\.+$)[A-Za-z0-9_.][A-Za-z0-9_.-]*")
_URL = re.compile(r"(?P<scheme>https?|ssh|git)://(?P<user>[^/]*@)?(?P<host>[^/]+)/(?P<path>.*)", re.IGNORECASE)
_SCP_STYLE = re.compile(r"[\w.-]+@(?P<host>[^/:]+):/?(?P<path>.*)")


class Repository(NamedTuple):
    """Every host that is supported ignores case, so all parts are in lower case."""

    host: str
    owner: str
    name: str
    """Under a GitLab group, this holds the subgroups too."""

    def __str__(self) -> str:
        return f"{self.host}/{self.owner}/{self.name}"

    @property
    def account(self) -> str:
        return f"{self.host}/{self.owner}"

    @property
    def short(self) -> str:
        return shortened(str(self))

    @property
    def url(self) -> str:
        return f"https://{self}.git"


def shortened(name: str) -> str:
    return name.removeprefix(f"{GITHUB}/")


def parse_git_host(text: str) -> str:
    """A name, with its port unless that is 443."""
    host, port = parse_authority(re.sub(r"(?i)^https://|/$", "", text.strip()))
    return authority(GITHUB if host == f"www.{GITHUB}" else host, None if port == 443 else port)


def dialled(host: str) -> tuple[Host, int]:
    name, port = parse_authority(host)
    return name, port or 443


def api_root(host: str) -> str:
    return f"https://api.{host}" if host == GITHUB or host.endswith(".ghe.com") else f"https://{host}/api/v3"


def _split(text: str, segments: int) -> tuple[str, list[str]]:
    written = text.strip()
    if len(written) > LONGEST_ADDRESS:
        raise Invalid(f"a repository's address has at most {LONGEST_ADDRESS} characters")
    if url := _URL.fullmatch(written):
        over_ssh = url["scheme"].lower() == "ssh"
        if url["user"] and not over_ssh:
            raise Invalid("a repository's address may hold no user, password or token; leave out all before the `@`")
        host, path = re.sub(r":\d+$", "", url["host"]) if over_ssh else url["host"], url["path"]
    elif url := _SCP_STYLE.fullmatch(written):
        host, path = url["host"], url["path"]
    elif written.strip("/").count("/") >= segments and re.search(r"[.:]", written.partition("/")[0]):
        host, _, path = written.partition("/")
    else:
        host, path = GITHUB, written
    return parse_git_host(host), path.strip("/").lower().split("/")


def repository_at(host: str, path: str) -> Repository:
    owner, *rest = parts = path.lower().removesuffix(".git").split("/")
    fits = len(rest) == 1 or (rest and host != GITHUB)
    # A host strips `.git` itself, so a name that still ends in it would be a second name for another repository.
    if not fits or not path.isascii() or parts[-1].endswith(".git") or not all(map(_SEGMENT.fullmatch, parts)):
        raise Invalid(f"{path[:80]!r} is not a repository: write OWNER/NAME, or HOST/OWNER/NAME for another host")
    return Repository(host, owner, "/".join(rest))


def parse_repository(text: str) -> Repository:
    """OWNER/NAME, HOST/OWNER/NAME, or any address that `git clone` takes."""
    host, parts = _split(text, 2)
    return repository_at(host, "/".join(parts))


def parse_account(text: str) -> tuple[str, str]:
    """The host and the owner, from OWNER, HOST/OWNER or the address of the owner's page."""
    host, parts = _split(text, 1)
    if len(parts) != 1 or not _SEGMENT.fullmatch(parts[0]):
        raise Invalid(f"{text[:80]!r} is not a repository owner: write OWNER, or HOST/OWNER for another host")
    return host, parts[0]
