"""Limits of the approvals inbox, and the address of the webhook that announces its requests."""

import re

from appliance.errors import Invalid
from appliance.policy.hosts import Host, parse_authority

MOST_PENDING_PER_WORKSPACE = 20
"""Of each kind."""
PENDING_SECONDS = 7 * 24 * 3600
DENIAL_SECONDS = 24 * 3600
"""How long a denied request stays denied before the workspace can ask again."""
APPROVAL_SECONDS = 24 * 3600
"""How long an approved push may wait to be pushed again."""
CUT_SHORT = "[The rest is left out.]"
NAMES_ONLY = "Only names are shown, since the changes may hold a secret."
_OMISSIONS = {
    rf"{re.escape(CUT_SHORT)}$": "it is too long, and is cut short",
    rf"{re.escape(NAMES_ONLY)}$": "only names are shown, since it may hold a secret",
    r"== and [\d,]+ more refs$": "it changes more refs than are shown",
    r"Binary files ": "files that git takes for binary are only named",
    r"[ +]+oid sha256:": "of files in LFS, only the pointers are shown",
}

_WEBHOOK = re.compile(rb"(?i:http(s?))://([!$&-.0-;=A-\[\]_a-z~]+)([/?][!-~]*)?")


def omissions(detail: str) -> list[str]:
    """What a held push's diff leaves out. Its own marks of that may be thousands of lines down."""
    return [words for mark, words in _OMISSIONS.items() if re.search(f"^{mark}", detail, re.MULTILINE)]


def parse_webhook(url: bytes) -> tuple[Host, int]:
    match = _WEBHOOK.fullmatch(url)
    if not match:
        raise Invalid("a webhook is an http:// or https:// address, with no user or password before its host")
    host, port = parse_authority(match[2].decode())
    return host, port or (443 if match[1] else 80)
