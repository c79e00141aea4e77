"""Changing the keys that the model proxy spends, and those that it is shown."""

import re

from appliance.audit.events import CredentialRemoved, CredentialSet
from appliance.config import Endpoint
from appliance.errors import Invalid, NotFound, Unavailable
from appliance.names import MODEL_CREDENTIAL_PREFIX, PROVIDER_CREDENTIALS
from appliance.wire import hostd
from appliance.wire.calls import Done
from appliance.wire.model import MODEL, KeyChanged, KeyTried, TryKey
from daemons.control.context import Context
from daemons.control.directory import Actor, Org, Workspace
from daemons.control.publisher import APPLY_SECONDS
from daemons.control.workspaces import Workspaces

_TRY_SECONDS = 30


def _is_model_key(credential: str) -> bool:
    return credential in PROVIDER_CREDENTIALS or credential.startswith(MODEL_CREDENTIAL_PREFIX)


def check(context: Context, actor: Actor, org: Org, credential: str, value: bytes) -> str | None:
    """Raise if a provider rejects the key. Return why, if it gives no verdict."""
    if not _is_model_key(credential):
        return None
    if not re.fullmatch(rb"[!-~]{1,8192}", value):
        raise Invalid("a provider's key is one word of ASCII; give the key alone, with no name or other lines")
    name = credential.removeprefix(MODEL_CREDENTIAL_PREFIX)
    provider = Endpoint(name, "") if name == credential else context.models.endpoints(org).get(name)
    if provider is None:
        raise NotFound(f"{org.name} has no endpoint {name}; add it with `appliance model endpoint add {name} URL`")
    return MODEL.ask(TryKey(hostd.Org(org.id, org.name), actor.name, provider, value), KeyTried, _TRY_SECONDS).unchecked


def announce(context: Context, org: Org, credential: str, removed: bool) -> None:
    """Return once the proxy has let go of the old key, or been stopped."""
    if _is_model_key(credential):
        try:
            MODEL.ask(KeyChanged(org.id, credential, removed), Done, APPLY_SECONDS, patience=0)
        except Unavailable:
            context.tell_hostd(hostd.KillDaemon("model"))


def remove(context: Context, actor: Actor, org: Org, credential: str) -> None:
    context.tell_hostd(hostd.RemoveCredential(org.id, credential))
    context.journal.note(CredentialRemoved(**org.by(actor.name), name=credential))
    announce(context, org, credential, removed=True)


def rotate(context: Context, workspaces: Workspaces, actor: Actor, workspace: Workspace) -> None:
    event = CredentialSet(**context.directory.about(workspace, actor.name), name="the workspace's model key")
    with context.journal.change([event], waits=False):
        context.store.execute("INSERT OR REPLACE INTO model_keys (workspace_id) VALUES (?)", workspace.id)
    context.take_effect()
    workspaces.align(context.directory.org_of(workspace.org_id))
