"""Adding and removing an organisation's compatible endpoints."""

from contextlib import suppress

from appliance.audit.events import SettingChanged
from appliance.config import Endpoint
from appliance.errors import Conflict, Forbidden, Invalid, NotFound
from appliance.names import MODEL_CREDENTIAL_PREFIX
from appliance.policy.settings import NOTHING, nearest
from appliance.wire.model import MODEL, ListPriceLists, PriceLists
from daemons.control.context import Context
from daemons.control.directory import Actor, Org
from daemons.control.model import keys

MOST_ENDPOINTS = 100


def _event(actor: Actor, org: Org, name: str, before: Endpoint | None, after: Endpoint | None) -> SettingChanged:
    old, new = (
        f"{each.url}{f', priced as {each.priced_as}' if each.priced_as else ''}" if each else NOTHING
        for each in (before, after)
    )
    return SettingChanged(**org.by(actor.name), key=f"model.endpoint.{name}", member=None, before=old, after=new)


def _require_unpinned(context: Context, org: Org, name: str) -> None:
    if any(pinned.name == name for pinned in context.models.pinned_endpoints(org)):
        raise Forbidden(f"{name} is in the operator's inventory; change it there and run `appliance install`")


def _drop_key(context: Context, actor: Actor, org: Org, name: str) -> None:
    """A key is only ever sent to the address that it was stored for."""
    with suppress(NotFound):
        keys.remove(context, actor, org, MODEL_CREDENTIAL_PREFIX + name)


def add(context: Context, actor: Actor, org: Org, endpoint: Endpoint) -> None:
    _require_unpinned(context, org, endpoint.name)
    if endpoint.priced_as and endpoint.priced_as not in (known := MODEL.ask(ListPriceLists(), PriceLists).names):
        raise Invalid(f"the price library has no {endpoint.priced_as[:80]!r}: {nearest(endpoint.priced_as, known)}")
    with context.granting:
        existing = context.models.endpoints(org)
        before = existing.get(endpoint.name)
        if before and before.url != endpoint.url:
            raise Conflict(f"{endpoint.name} is {before.url}; remove it first with `appliance model endpoint rm`")
        if not before and len(existing) >= MOST_ENDPOINTS:
            raise Conflict(f"{org.name} has {MOST_ENDPOINTS} endpoints, which is the limit; remove one first")
        if not before:
            _drop_key(context, actor, org, endpoint.name)
        if before != endpoint:
            with context.journal.change([_event(actor, org, endpoint.name, before, endpoint)], waits=True):
                row = (org.id, endpoint.name, endpoint.url, endpoint.priced_as)
                context.store.put("model_endpoints", row, "INSERT OR REPLACE")
    context.take_effect()


def remove(context: Context, actor: Actor, org: Org, name: str) -> None:
    _require_unpinned(context, org, name)
    before = context.models.endpoints(org).get(name)
    if before is None:
        raise NotFound(f"{org.name} has no endpoint {name}; see `appliance model list`")
    with context.journal.change([_event(actor, org, name, before, None)], waits=False):
        context.store.execute("DELETE FROM model_endpoints WHERE org_id = ? AND name = ?", org.id, name)
    context.take_effect()
    _drop_key(context, actor, org, name)
