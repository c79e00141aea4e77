"""Names that people choose, and the ids that stand behind them."""

import os
import re

from appliance.errors import Invalid

_NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
_EMAIL = re.compile(r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w-]+(\.[\w-]+)*")
_ID = re.compile(r"[a-z]+_[0-9a-f]{20}")
LONGEST_NAME = 32
LONGEST_EMAIL = 254
LARGEST_CREDENTIAL = 1 << 16

# Actors in the record that are not members.
OPERATOR = "operator"
SYSTEM = "appliance"

COMPUTER_PREFIX = "computer:"
"""Before a computer's name, where it stands in the place of a workspace's."""
REGISTRIES = ("npm", "pypi", "apt", "open-vsx")
"""The presets whose hosts the package proxy serves."""

TOKEN_FILE = "github-token"
"""How the names of the tokens in a workspace's runtime folder start."""

# Credentials that the appliance itself spends.
PROXY_CREDENTIAL = "proxy"
WEBHOOK_CREDENTIAL = "approvals-webhook"
SSO_CREDENTIAL = "sso"
GIT_CREDENTIAL_PREFIX = "git-"
"""Followed by the id of a token-based host's binding."""
REGISTRY_CREDENTIAL_PREFIX = "registry-"
"""Followed by what stands for a package registry's host."""
PROVIDER_CREDENTIALS = ("anthropic", "openai", "gemini")
MODEL_CREDENTIAL_PREFIX = "model-"
"""Followed by the name of a compatible endpoint."""


def parse_name(text: str, kind: str) -> str:
    """A name must fit in a DNS label. Double hyphens are kept free to join names inside one label."""
    name = text.strip().lower()
    if len(name) > LONGEST_NAME or not text.isascii() or not _NAME.fullmatch(name):
        raise Invalid(
            f"{text[:80]!r} is not a valid {kind} name: use up to {LONGEST_NAME} letters and digits, "
            "with single hyphens between them"
        )
    return name


def place_of_work(name: str) -> tuple[str, str]:
    """Whether a caller of the brokers is a `workspace` or a `computer`, and its own name."""
    return "computer" if name.startswith(COMPUTER_PREFIX) else "workspace", name.removeprefix(COMPUTER_PREFIX)


def parse_place(text: str) -> str:
    kind, name = place_of_work(text.strip().lower())
    return COMPUTER_PREFIX * (kind == "computer") + parse_name(name, kind)


def parse_label(text: str) -> str:
    """A snapshot's."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", text.strip()):
        raise Invalid(
            f"{text[:80]!r} is not a label: use up to 64 letters, digits, dots, hyphens and underscores, "
            "starting with a letter or digit"
        )
    return text.strip()


def parse_email(text: str) -> str:
    email = text.strip().lower()
    if len(email) > LONGEST_EMAIL or not _EMAIL.fullmatch(email):
        raise Invalid(f"{text[:80]!r} is not an email address: write it like dev@example.com")
    return email


def parse_full_name(text: str) -> str:
    name = " ".join(text.split())
    if len(name) > LONGEST_EMAIL or not name.replace("\u200c", "").isprintable() or "<" in name or ">" in name:
        raise Invalid(f"{text[:80]!r} is not a person's name: give the name alone, with no email address")
    return name


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(10).hex()}"


def checked_id(text: str) -> str:
    """Ids become file names, so whoever takes one from a peer passes it through here."""
    if not _ID.fullmatch(text):
        raise Invalid(f"{text[:80]!r} is not an id")
    return text
