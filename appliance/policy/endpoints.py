"""The names and addresses of compatible model endpoints."""

import re

from appliance.errors import Invalid
from appliance.names import LONGEST_NAME, MODEL_CREDENTIAL_PREFIX, PROVIDER_CREDENTIALS, parse_name
from appliance.policy.hosts import authority, parse_authority

_URL = re.compile(r"(https?)://([^/?#@\s]+)((?:/[\w.~%:@+-]*){0,20})", re.IGNORECASE)
_LONGEST_URL = 500


def parse_endpoint_name(text: str) -> str:
    name, longest = parse_name(text, "endpoint"), LONGEST_NAME - len(MODEL_CREDENTIAL_PREFIX)
    if name in PROVIDER_CREDENTIALS:
        raise Invalid(f"{name} is built in; choose another name for the endpoint")
    if len(name) > longest:
        raise Invalid(f"an endpoint's name has up to {longest} characters")
    return name


def parse_endpoint_url(text: str) -> str:
    """The address that an OpenAI client would be given. One with no path gets `/v1`."""
    found = _URL.fullmatch(text.strip()) if len(text) <= _LONGEST_URL else None
    if not found or not found[3].isascii():
        # The text is not repeated: it may hold a key.
        raise Invalid(
            "write an endpoint's address like http://10.20.0.5:8000/v1, with no login or query; "
            f"its key is the credential {MODEL_CREDENTIAL_PREFIX}NAME"
        )
    path = re.sub(r"/(chat/completions|(?<=/v1/)(completions|messages|responses|models))$", "", found[3].rstrip("/"))
    return f"{found[1].lower()}://{authority(*parse_authority(found[2]))}{path or '/v1'}"
