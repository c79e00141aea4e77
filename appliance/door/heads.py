"""What the front door checks and changes in the heads of requests and replies. Names are in lower case."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from appliance.door.origins import COOKIE_PREFIX, EDITOR, TOKEN_PREFIX
from appliance.wire.door import CLIENT_HEADER, ORIGIN_HEADER, PRIVATE_PREFIX, UPGRADE_HEADER

Headers = list[tuple[bytes, bytes]]
Named = Mapping[bytes, bytes]

_OURS = COOKIE_PREFIX.lower().encode()
_PRIVATE = PRIVATE_PREFIX.encode()
_OUR_TOKEN = re.compile(rb"(?i:bearer) +(%s[!-~]{1,100})" % TOKEN_PREFIX.encode())
_HOP_BY_HOP = b"connection keep-alive proxy-authorization proxy-connection te trailer transfer-encoding upgrade"
_NOT_FORWARDED = frozenset(
    _HOP_BY_HOP.split()
    + b"host expect cookie forwarded x-forwarded-for x-forwarded-host x-forwarded-port x-forwarded-proto".split()
    + b"x-forwarded-scheme x-forwarded-server x-real-ip".split()
)
_NOT_RETURNED = frozenset(_HOP_BY_HOP.split())
# These reach beyond the workspace's own origin, or have the browser report to a host that no CSP limits.
_NOT_FROM_WORKSPACES = _NOT_RETURNED | frozenset(
    b"alt-svc clear-site-data nel origin-agent-cluster report-to reporting-endpoints strict-transport-security".split()
)
_LOOKED_AT = frozenset(b"set-cookie location content-security-policy content-security-policy-report-only".split())
_DOMAIN_ATTRIBUTE = re.compile(rb"(?i);\s*domain\s*=[^;]*")
_REPORTING = re.compile(rb"(?i)(?:^|(?<=[;,]))\s*report-(?:uri|to)\b[^;,]*;?")
_SAFE_METHODS = (b"GET", b"HEAD")
_WEBSOCKET = b"connection: Upgrade\r\nupgrade: websocket\r\n"


class Place(NamedTuple):
    """An editor or preview, as one browser reaches it."""

    authority: bytes
    port: int

    @property
    def origin(self) -> bytes:
        return b"https://" + self.authority

    @property
    def inside(self) -> bytes:
        """A development server is told that it is on localhost, the one name that each of them accepts."""
        return self.authority if self.port == EDITOR else b"localhost:%d" % self.port


def our_token(named: Named) -> bytes:
    found = _OUR_TOKEN.fullmatch(named[b"authorization"]) if b"authorization" in named else None
    return found[1] if found else b""


def is_navigation(method: bytes, named: Named) -> bool:
    """A client that is no browser counts too, so that it can follow the sign-in's redirects."""
    return method == b"GET" and named.get(b"sec-fetch-dest", b"document") == b"document" and b"upgrade" not in named


def comes_from_elsewhere(method: bytes, named: Named, origin: bytes) -> bool:
    """Previews are same-site, so a browser sends one's cookie with whatever another's page asks for."""
    site, said = named.get(b"sec-fetch-site"), named.get(b"origin")
    if method not in _SAFE_METHODS or b"upgrade" in named:
        # A form on a page that asks for no referrer is posted with the origin `null`.
        return said != origin and (said, site) != (b"null", b"same-origin")
    if said is not None and said != origin and site != b"same-origin":
        return True
    return site in (b"same-site", b"cross-site") and named.get(b"sec-fetch-dest") != b"document"


def to_console(headers: Headers, named: Named, authority: bytes, client: str, websocket: bool) -> bytes:
    """Only the appliance's own cookies go on. A preview can set others for the whole domain, as large as it likes."""
    lines = [
        b"%s: %s\r\n" % each for each in headers if each[0] not in _NOT_FORWARDED and not each[0].startswith(_PRIVATE)
    ]
    ours = [pair for pair in named.get(b"cookie", b"").split(b"; ") if pair.startswith(COOKIE_PREFIX.encode())]
    added = {
        "host": authority,
        "cookie": b"; ".join(ours),
        CLIENT_HEADER: client.encode(),
        ORIGIN_HEADER: b"https://" + authority,
        UPGRADE_HEADER: b"websocket" * websocket,
    }
    return b"".join(lines + [b"%s: %s\r\n" % (name.encode(), value) for name, value in added.items() if value])


def to_workspace(headers: Headers, named: Named, place: Place, websocket: bool) -> bytes:
    """Nothing that signs anyone in to the appliance goes on."""
    inside, origin = place.inside, place.origin
    lines = [b"host: %s\r\n" % inside, _WEBSOCKET * websocket]
    for name, value in headers:
        if name in _NOT_FORWARDED or (name == b"authorization" and _OUR_TOKEN.search(value)):
            continue
        if place.port != EDITOR and name in (b"origin", b"referer") and (value + b"/").startswith(origin + b"/"):
            value = b"http://" + inside + value[len(origin) :]
        lines.append(b"%s: %s\r\n" % (name, value))
    cookies = [pair for pair in named.get(b"cookie", b"").split(b";") if pair and _OURS not in pair.lower()]
    if cookies:
        lines.append(b"cookie: %s\r\n" % b";".join(cookies).lstrip())
    return b"".join(lines)


def from_console(headers: Headers) -> bytes:
    return b"".join([b"%s: %s\r\n" % header for header in headers if header[0] not in _NOT_RETURNED])


def from_workspace(headers: Headers, place: Place, csp: str) -> bytes:
    lines = [b"origin-agent-cluster: ?1\r\n"]
    for name, value in headers:
        if name in _NOT_FROM_WORKSPACES:
            continue
        if name in _LOOKED_AT:
            value = _tamed(name, value, place)
            if not value:
                continue
        lines.append(b"%s: %s\r\n" % (name, value))
    lines.append(b"content-security-policy: %s\r\n" % csp.encode())
    return b"".join(lines)


def _tamed(name: bytes, value: bytes, place: Place) -> bytes:
    if name == b"set-cookie":
        return b"" if _OURS in value.lower() else _DOMAIN_ATTRIBUTE.sub(b"", value)
    if name == b"location":
        own = re.match(rb"https?://(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\]):%d(?![^/?#])" % place.port, value)
        return place.origin + value[own.end() :] if own else value
    return _REPORTING.sub(b"", value).strip()
