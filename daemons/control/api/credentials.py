"""Routes for credentials. A value goes in, and no route gives it back."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel, Field, SecretStr

from appliance.approvals import parse_webhook
from appliance.errors import Forbidden, Invalid
from appliance.names import GIT_CREDENTIAL_PREFIX, LARGEST_CREDENTIAL, PROXY_CREDENTIAL, WEBHOOK_CREDENTIAL, parse_name
from appliance.wire import hostd
from daemons.control.api.common import Admin, App, Body, OrgName, Overseer, moment
from daemons.control.identity.accounts import Caller
from daemons.control.model import keys

router = APIRouter(tags=["credentials"])


class NewValue(Body):
    value: SecretStr


class CredentialView(BaseModel):
    org: str
    name: str
    updated: datetime


class Stored(BaseModel):
    changed: bool
    unchecked: str | None = Field(description="Why a model provider could not say whether it takes the key.")


def _credential_name(caller: Caller, written: str) -> str:
    name = parse_name(written, "credential")
    if name.startswith(GIT_CREDENTIAL_PREFIX) and not caller.operator:
        raise Forbidden("a git host's token is the operator's to change, with `appliance repo bind`")
    return name


def _checked(name: str, written: str) -> bytes:
    value = written.removeprefix("\ufeff").strip().replace("\r\n", "\n").encode()
    if not value or len(value) > LARGEST_CREDENTIAL:
        raise Invalid(f"a credential's value has from 1 to {LARGEST_CREDENTIAL} bytes, and this one has {len(value)}")
    if name == WEBHOOK_CREDENTIAL:
        parse_webhook(value)
    if name == PROXY_CREDENTIAL and b":" not in value:
        raise Invalid("the proxy credential is written user:password")
    return value


@router.get("/{org}/credentials")
def list_credentials(app: App, _: Overseer, org: OrgName) -> list[CredentialView]:
    return [
        CredentialView(org=found.name, name=name, updated=moment(updated))
        for found in app.context.directory.orgs(org)
        for name, updated in app.context.ask_hostd(hostd.ListCredentials(found.id), hostd.Credentials).updated.items()
    ]


@router.put("/{org}/credentials/{name}")
def set_credential(app: App, caller: Admin, org: OrgName, name: str, body: NewValue) -> Stored:
    found, name = app.context.directory.org(org), _credential_name(caller, name)
    value = _checked(name, body.value.get_secret_value())
    unchecked = keys.check(app.context, caller, found, name, value)
    changed = app.context.tell_hostd(hostd.SetCredential(hostd.Org(found.id, found.name), caller.name, name, value))
    keys.announce(app.context, found, name, removed=False)
    return Stored(changed=changed, unchecked=unchecked)


@router.delete("/{org}/credentials/{name}", status_code=204)
def remove_credential(app: App, caller: Admin, org: OrgName, name: str) -> None:
    found, name = app.context.directory.org(org), _credential_name(caller, name)
    keys.remove(app.context, caller, found, name)
    app.context.journal.settle()
