"""Keeps the address out of a URL and nothing else, since URLs in a host's configuration often hold tokens."""

import re
from ipaddress import ip_address
from urllib.parse import urlsplit

_HOST_AND_PORT = re.compile(r"(?:[a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::[0-9]{1,5})?")
_PATH = re.compile(r"[\w./~%+:=-]*", re.ASCII)
_URL_IN_TEXT = re.compile(r"(://)(?:[^/\s]*@)?([^/?#\s]*)\S*")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def web_address(url: str) -> str | None:
    """Scheme, host, port and path, with no final slash. None for anything but a plain http(s) address."""
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.port != 0
    except ValueError:
        return None
    host = parts.netloc.rpartition("@")[2].lower()
    # A password with a bare / ? or # in it pushes the real host further on, and may pass for a host itself.
    if not usable or not _HOST_AND_PORT.fullmatch(host) or "@" in parts.path + parts.query + parts.fragment:
        return None
    return f"{parts.scheme}://{host}{parts.path.rstrip('/')}" if _PATH.fullmatch(parts.path) else None


def why_not_shareable(address: str) -> str | None:
    """Why an address from the host's own configuration must not be handed to workspaces."""
    parts = urlsplit(address)
    runs = re.findall(r"[A-Za-z0-9]{16,}", parts.path)
    if _UUID.search(parts.path) or any(not run.isalpha() or _changes_of_case(run) > 5 for run in runs):
        return "its path looks as if it holds a token"
    try:
        local = ip_address(parts.hostname or "").is_loopback
    except ValueError:
        local = parts.hostname == "localhost"
    return "it is on this machine's loopback, which workspaces cannot reach" if local else None


def _changes_of_case(word: str) -> int:
    return len(re.findall(r"[a-z](?=[A-Z])|[A-Z](?=[a-z])", word))


def hosts_only(text: str) -> str:
    """Another program's output, with each URL cut down to its host."""
    return _URL_IN_TEXT.sub(r"\1\2", text)
