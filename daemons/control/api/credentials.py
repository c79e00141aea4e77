"""Routes for credentials. A value goes in, and no route gives it back."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel, Field, SecretStr

from appliance.approvals import parse_webhook
from appliance.errors import Invalid
from appliance.names import LARGEST_CREDENTIAL, PROXY_CREDENTIAL, WEBHOOK_CREDENTIAL, parse_name
from appliance.wire import hostd
from daemons.control.api.common import App, Body, Caller, OrgName, moment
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
def list_credentials(app: App, org: OrgName) -> list[CredentialView]:
    return [
        CredentialView(org=found.name, name=name, updated=moment(updated))
        for found in app.context.directory.orgs(org)
        for name, updated in app.context.ask_hostd(hostd.ListCredentials(found.id), hostd.Credentials).updated.items()
    ]


@router.put("/{org}/credentials/{name}")
def set_credential(app: App, caller: Caller, org: OrgName, name: str, body: NewValue) -> Stored:
    found, name = app.context.directory.org(org), parse_name(name, "credential")
    value = _checked(name, body.value.get_secret_value())
    unchecked = keys.check(app.context, caller, found, name, value)
    changed = app.context.tell_hostd(hostd.SetCredential(hostd.Org(found.id, found.name), caller.name, name, value))
    keys.announce(app.context, found, name, removed=False)
    return Stored(changed=changed, unchecked=unchecked)


@router.delete("/{org}/credentials/{name}", status_code=204)
def remove_credential(app: App, caller: Caller, org: OrgName, name: str) -> None:
    found, name = app.context.directory.org(org), parse_name(name, "credential")
    keys.remove(app.context, caller, found, name)
    app.context.journal.settle()
