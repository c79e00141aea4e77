"""An App's JWT, checked as GitHub does. It shares no library with the product's signer."""

import base64
import hashlib
import json
import time

from tests.lab.commands import call
from tests.lab.outside.services.github.exchange import Refusal

EXPONENT = 65537
SHA256_DIGEST_INFO = bytes.fromhex("3031300d060960864801650304020105000420")
LONGEST_LIFE = 600
UNDECODABLE = "A JSON web token could not be decoded"


def modulus_of(pem):
    return int(call("openssl", "rsa", "-noout", "-modulus", input=pem).partition("=")[2], 16)


def issuer_of(token, apps):
    try:
        header, claims, signature = (base64.urlsafe_b64decode(part + "==") for part in token.split("."))
        algorithm, claims = json.loads(header)["alg"], dict(json.loads(claims))
    except (ValueError, KeyError, TypeError):
        raise Refusal(401, UNDECODABLE) from None
    app = next((app for app in apps if str(claims.get("iss")) in (str(app.id), app.client_id)), None)
    if not app:
        raise Refusal(404, "Integration not found")
    if algorithm != "RS256" or not _is_signed(token.rpartition(".")[0].encode(), signature, app.modulus):
        raise Refusal(401, UNDECODABLE)
    _check_times(claims.get("iat"), claims.get("exp"))
    return app


def _is_signed(message, signature, modulus):
    size = (modulus.bit_length() + 7) // 8
    expected = b"\0\1" + (b"\0" + SHA256_DIGEST_INFO + hashlib.sha256(message).digest()).rjust(size - 2, b"\xff")
    return len(signature) == size and pow(int.from_bytes(signature), EXPONENT, modulus) == int.from_bytes(expected)


def _check_times(issued, expires):
    now = time.time()
    if not isinstance(issued, int) or issued > now:
        raise Refusal(401, "'Issued at' claim ('iat') must be an Integer representing a time in the past")
    if not isinstance(expires, int) or expires <= now:
        raise Refusal(401, "'Expiration time' claim ('exp') must be a numeric value representing a future time")
    if expires > now + LONGEST_LIFE:
        raise Refusal(401, "'Expiration time' claim ('exp') is too far in the future")
