"""The origins behind the front door: the console's, and one for each editor and each preview."""

import re
from typing import Literal, NamedTuple

TOKEN_PREFIX = "apl_"
COOKIE_PREFIX = "__Host-appliance"
"""A browser keeps such a cookie to the one host that set it, so no workspace's page can set or shadow it."""
SESSION_COOKIE = f"{COOKIE_PREFIX}-session"
DEVICE_COOKIE = f"{COOKIE_PREFIX}-device"
SSO_COOKIE = f"{COOKIE_PREFIX}-sso"
PASS_COOKIE = f"{COOKIE_PREFIX}-pass"
NONCE_COOKIE = f"{COOKIE_PREFIX}-nonce"

OWN_PATHS = "/.appliance/"
"""At a workspace's origin, what the front door answers itself."""
ENTER_PATH = f"{OWN_PATHS}enter"
REPORT_PATH = f"{OWN_PATHS}blocked"

EDITOR = 0
"""In place of a port."""
_LABEL = re.compile(r"(?:code|([1-9][0-9]{0,4}))-([0-9a-f]{20})")
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]{0,4000}")


class Site(NamedTuple):
    """Named by the workspace's id, so that what a browser stored for one is never shown to a later one."""

    workspace_id: str
    port: int

    @property
    def label(self) -> str:
        return f"{self.port or 'code'}-{self.workspace_id.removeprefix('ws_')}"

    @property
    def purpose(self) -> Literal["editor", "preview"]:
        return "editor" if self.port == EDITOR else "preview"

    def origin(self, console: str) -> str:
        return console.replace("://", f"://{self.label}.", 1)


def parse_label(label: str) -> Site | None:
    found = _LABEL.fullmatch(label)
    return Site(f"ws_{found[2]}", int(found[1] or EDITOR)) if found and int(found[1] or 0) < 1 << 16 else None


def local_path(path: str) -> str:
    """Where to send a browser afterwards: that path if it stays on the origin, or else the origin's root."""
    return path if _LOCAL_PATH.fullmatch(path) else "/"
