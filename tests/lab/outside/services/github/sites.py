"""The names under which the stand-in answers. All of them lead to the same repositories."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Site:
    host: str
    api: str
    lfs_host: str
    raw_host: str
    assets_host: str


DOT_COM = Site(
    "github.com",
    "https://api.github.com",
    "lfs.github.com",
    "raw.githubusercontent.com",
    "release-assets.githubusercontent.com",
)
ENTERPRISE = Site(
    "ghe.lab.test", "https://ghe.lab.test/api/v3", "lfs.ghe.lab.test", "raw.ghe.lab.test", "media.ghe.lab.test"
)
API_HOST = "api.github.com"
GITEA_HOST = "gitea.lab.test"
GITEA_TOKEN = "gitea-LABSECRET-0123456789abcdef"
CONTROL_SOCKET = "/run/github.sock"


def site_of(host):
    return ENTERPRISE if host.endswith(ENTERPRISE.host) else DOT_COM
