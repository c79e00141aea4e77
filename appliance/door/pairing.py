"""The code that a person copies from `appliance login` to a browser where they are signed in."""

from base64 import b32encode
from hashlib import sha256

from appliance.errors import Invalid

_LENGTH = 12
_LOOKALIKES = str.maketrans("018", "OIB", " -\u2010\u2011\u2013\u2014")


def code_of(secret: str) -> str:
    """It tells nothing of the secret, which alone collects the session."""
    return parse_code(b32encode(sha256(secret.encode()).digest()).decode()[:_LENGTH])


def parse_code(typed: str) -> str:
    code = typed.strip().upper().translate(_LOOKALIKES)
    if len(code) != _LENGTH or not (code.isascii() and code.isalnum()):
        raise Invalid(f"a code has {_LENGTH} letters and digits, like ABCD-EFGH-JKLM")
    return "-".join(code[start : start + 4] for start in range(0, _LENGTH, 4))
