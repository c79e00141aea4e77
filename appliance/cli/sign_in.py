"""Which appliance the commands speak to, and as whom: from the environment, or from what `appliance login` stored."""

import json
import os
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import click

from appliance.errors import Invalid, Unauthenticated, Unavailable

_CURRENT, _KNOWN = "sign-in.json", "known-appliances.json"


class SignIn(NamedTuple):
    origin: str
    token: str = ""
    ca: str = ""
    """The one CA to trust, in PEM. Empty for those that the system trusts."""


def folder() -> Path:
    return Path(click.get_app_dir("appliance", roaming=False))


def parse_origin(typed: str) -> str:
    """Takes the address of any of the console's pages, with or without its scheme."""
    from urllib.parse import urlsplit

    text = typed.strip()
    try:
        parts = urlsplit(text if "://" in text else f"https://{text}")
        host, port = (parts.hostname or "").rstrip(".").encode("idna").decode(), parts.port
    except ValueError:
        host = ""
    if not host or not all(c.isalnum() or c in "-._:" for c in host) or "@" in parts.netloc:
        raise Invalid("that is not an appliance's address; it looks like https://appliance.example.com")
    authority = (f"[{host}]" if ":" in host else host) + ("" if port in (None, 443) else f":{port}")
    if parts.scheme != "https":
        raise Invalid(f"an appliance is reached over TLS only; use https://{authority.removesuffix(':80')}")
    return f"https://{authority}"


def read_stored(name: str) -> dict[str, Any]:
    path = folder() / name
    try:
        found = json.loads(path.read_bytes())
        if isinstance(found, dict):
            return found
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        # The last is another user's home folder, as after `su`.
        return {}
    except OSError as error:
        raise Unavailable(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        pass
    raise Invalid(f"{path} is damaged; remove it, and run `appliance login URL`")


def write_stored(name: str, content: dict[str, Any]) -> None:
    from tempfile import NamedTemporaryFile

    try:
        folder().mkdir(0o700, parents=True, exist_ok=True)
        with NamedTemporaryFile("w", dir=folder(), delete=False) as draft:
            json.dump(content, draft, indent=2)
        Path(draft.name).replace(folder() / name)
    except OSError as error:
        raise Unavailable(f"cannot write to {folder()}: {error.strerror}") from None
    current.cache_clear()


def known(origin: str) -> dict[str, Any]:
    """What outlasts a sign-in: the pinned `ca`, and the `devices` marks by email."""
    return dict(read_stored(_KNOWN).get(origin, {}))


def remember(origin: str, **facts: object) -> None:
    write_stored(_KNOWN, read_stored(_KNOWN) | {origin: known(origin) | facts})


def stored() -> SignIn | None:
    found = read_stored(_CURRENT)
    if not found:
        return None
    origin = parse_origin(str(found.get("url")))
    return SignIn(origin, str(found.get("token")), known(origin).get("ca", ""))


def store(sign_in: SignIn) -> None:
    write_stored(_CURRENT, {"url": sign_in.origin, "token": sign_in.token})


def forget() -> None:
    (folder() / _CURRENT).unlink(missing_ok=True)
    current.cache_clear()


def given_ca() -> str:
    given = os.environ.get("APPLIANCE_CA", "").strip()
    if not given or "-----BEGIN" in given:
        return given
    try:
        return Path(given).read_text("utf-8-sig", "replace")
    except OSError as error:
        raise Invalid(f"cannot read the file that APPLIANCE_CA names: {error.strerror}") from None


@cache
def current() -> SignIn | None:
    """None leaves the operator's socket. Half a setting is an error, so that a job never runs as root by mistake."""
    url, token = os.environ.get("APPLIANCE_URL"), os.environ.get("APPLIANCE_TOKEN")
    saved = None if url and token else stored()
    if url is None and token is None:
        return saved
    if not (url or saved):
        raise Invalid("set APPLIANCE_URL to the appliance's address, and APPLIANCE_TOKEN to a token")
    origin = saved.origin if saved and not url else parse_origin(url or "")
    if token is None and saved and saved.origin == origin:
        token = saved.token
    if not (token := (token or "").strip()):
        raise Unauthenticated(f"there is no token for {origin}; set APPLIANCE_TOKEN, or run `appliance login {origin}`")
    return SignIn(origin, token, given_ca() or known(origin).get("ca", ""))
