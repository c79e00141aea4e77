"""OpenID Connect's code flow with PKCE. Authlib is slow to import, so this is loaded on first use."""

import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import CodeIDToken
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry

from appliance.door.sso import Settings, provider_address
from appliance.errors import Forbidden, Invalid, Unavailable
from appliance.wire.door import AskProvider, ProviderSaid

DISCOVERY_SECONDS = 600
LEEWAY_SECONDS = 120
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "Ed25519"]

Ask = Callable[[AskProvider], ProviderSaid]
T = TypeVar("T")


class Discovered(msgspec.Struct):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None
    scopes_supported: list[str] | None = None


class _Tokens(msgspec.Struct):
    id_token: str
    access_token: str


class _Refusal(msgspec.Struct):
    error: str
    error_description: str = ""


def _read(ask: Ask, verb: AskProvider, kind: type[T]) -> T:
    said = ask(verb)
    try:
        if said.status == 200:
            return msgspec.json.decode(said.body, type=kind)
        refusal = msgspec.json.decode(said.body, type=_Refusal)
    except ValueError as error:
        why = f"is not what OpenID Connect specifies ({error})" if said.status == 200 else f"has status {said.status}"
        raise Unavailable(f"the answer from {verb.url} {why}") from None
    mend = "; check the client's id, and its secret in the credential `sso`" * (refusal.error == "invalid_client")
    raise Forbidden(
        f"the identity provider refused: {refusal.error[:100]} {refusal.error_description[:300]}".strip() + mend
    )


def discover(ask: Ask, org_id: str, issuer: str) -> Discovered:
    base = issuer.removesuffix("/.well-known/openid-configuration").removesuffix("/")
    found = _read(ask, AskProvider(org_id, f"{base}/.well-known/openid-configuration"), Discovered)
    if found.issuer.removesuffix("/") != base:
        raise Invalid(f"{base} calls itself {found.issuer[:200]!r}; give that as the issuer")
    provider_address(found.authorization_endpoint)
    return found


@lru_cache(256)
def _discovered(ask: Ask, org_id: str, issuer: str, _period: int) -> Discovered:
    return discover(ask, org_id, issuer)


class Flow:
    def __init__(self, ask: Ask, org_id: str, settings: Settings, redirect_uri: str, verifier: str, nonce: str) -> None:
        self._ask, self._org_id, self._settings = ask, org_id, settings
        self._redirect_uri, self._verifier, self._nonce = redirect_uri, verifier, nonce
        self._provider = _discovered(ask, org_id, settings.issuer, int(time.monotonic() // DISCOVERY_SECONDS))

    def address(self, state: str) -> str:
        address: str = prepare_grant_uri(
            self._provider.authorization_endpoint,
            self._settings.client_id,
            "code",
            self._redirect_uri,
            self._settings.scopes,
            state,
            nonce=self._nonce,
            code_challenge=create_s256_code_challenge(self._verifier),
            code_challenge_method="S256",
        )
        return address

    def claims(self, code: str) -> dict[str, Any]:
        provider, settings = self._provider, self._settings
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "redirect_uri": self._redirect_uri,
            "client_id": settings.client_id,
            "code_verifier": self._verifier,
        }
        in_form = "client_secret_basic" not in (
            provider.token_endpoint_auth_methods_supported or ["client_secret_basic"]
        )
        tokens = _read(self._ask, AskProvider(self._org_id, provider.token_endpoint, form, in_form), _Tokens)
        claims = self._verified(tokens)
        if provider.userinfo_endpoint and not (
            "email" in claims and (settings.groups_claim in claims or not settings.groups)
        ):
            asking = AskProvider(self._org_id, provider.userinfo_endpoint, bearer=tokens.access_token)
            more = _read(self._ask, asking, dict[str, Any])
            if more.get("sub") != claims["sub"]:
                raise Forbidden("the identity provider described another person than the one who signed in")
            # An address and the word that it is verified must come from the same place.
            if "email" in claims and claims["email"] != more.get("email"):
                more.pop("email_verified", None)
            claims = more | claims
        return claims

    def _verified(self, tokens: _Tokens) -> dict[str, Any]:
        keys: Any = _read(self._ask, AskProvider(self._org_id, self._provider.jwks_uri), dict[str, Any])
        expected = {"nonce": self._nonce, "client_id": self._settings.client_id, "access_token": tokens.access_token}
        try:
            registry = JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
            token = jwt.decode(tokens.id_token, KeySet.import_key_set(keys), registry=registry)
            claims = CodeIDToken(token.claims, token.header, {"iss": {"values": [self._provider.issuer]}}, expected)
            claims.validate(leeway=LEEWAY_SECONDS)
        except (JoseError, ValueError, KeyError, TypeError) as error:
            raise Forbidden(f"the identity provider's token is not valid: {error}") from None
        return dict(claims)
