"""The code that enrols a computer: a secret, the fingerprint of the appliance's CA if it has one, and a checksum."""

import os
import re
from base64 import b32decode, b32encode
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from appliance.errors import Invalid

CODE_SECONDS = 600
_SECRET_BYTES, _CHECK_BYTES = 16, 4
_LOOKALIKES = str.maketrans("018", "OIB")


class Code(NamedTuple):
    secret: str
    fingerprint: str | None


def _written(content: bytes) -> str:
    # With the checksum, a slip is told from an impostor's CA, and a code that is cut short cannot lose its pin.
    return b32encode(content + sha256(content).digest()[:_CHECK_BYTES]).decode().rstrip("=")


def new_code(fingerprint: str | None) -> str:
    return _written(os.urandom(_SECRET_BYTES) + bytes.fromhex((fingerprint or "").replace(":", "")))


def parse_code(typed: str) -> Code:
    """Whatever a chat or a mail has put around it or into it is passed over."""
    text = re.sub(r"[\W_]", "", typed[:1000]).upper().translate(_LOOKALIKES)
    with suppress(ValueError):
        content = b32decode(text + "=" * (-len(text) % 8))[:-_CHECK_BYTES]
        if len(content) - _SECRET_BYTES in (0, 32) and _written(content) == text:
            return Code(content[:_SECRET_BYTES].hex(), content[_SECRET_BYTES:].hex(":").upper() or None)
    raise Invalid("that code is mistyped or cut short; copy all of it again")
