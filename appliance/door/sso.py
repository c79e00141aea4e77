"""An organisation's single sign-on settings, and what they make of a provider's claims."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from appliance.approvals import parse_webhook
from appliance.config import Role
from appliance.errors import Forbidden, Invalid
from appliance.names import parse_email
from appliance.policy.hosts import Host

ROLES_BY_RANK: tuple[Role, ...] = ("admin", "auditor", "member")


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    issuer: str
    client_id: str
    name: str
    scopes: list[str]
    groups_claim: str
    groups: dict[Role, list[str]]
    """Who gets each role. `@example.com` stands for everyone with an address there."""
    trust_email: bool


class Claimed(NamedTuple):
    subject: str
    email: str
    name: str
    role: Role | None


def provider_address(url: str) -> tuple[Host, int]:
    try:
        if url.startswith("https://") and "#" not in url:
            return parse_webhook(url.encode())
    except Invalid:
        pass
    raise Invalid(f"{url[:200]!r} is not an identity provider's address, which starts with https://")


def read_claims(settings: Settings, claims: Mapping[str, Any]) -> Claimed:
    email, verified, name = claims.get("email"), claims.get("email_verified"), claims.get("name")
    if not isinstance(email, str) or not email.isascii():
        raise Forbidden("the identity provider gave no email address in ASCII; let it release the `email` claim")
    email = parse_email(email)
    if verified not in (True, "true") and not (verified is None and settings.trust_email):
        mend = "; if it alone assigns addresses, set it up with --trust-email" if verified is None else ""
        raise Forbidden(f"the identity provider does not say that {email} is verified{mend}")
    stated = claims.get(settings.groups_claim)
    groups = [group for group in (stated if isinstance(stated, list) else [stated]) if isinstance(group, str)]
    # A group that someone has named like a domain is not that domain.
    held = {f"@{email.partition('@')[2]}", *(group for group in groups if not group.startswith("@"))}
    role = next((role for role in ROLES_BY_RANK if held.intersection(settings.groups.get(role, ()))), None)
    return Claimed(f"{settings.issuer} {claims['sub']}", email, name if isinstance(name, str) else "", role)
