"""Changing policy settings, for an organisation or for one member."""

from dataclasses import replace

from appliance.audit.events import SettingChanged
from appliance.policy.settings import parse_key
from daemons.control.context import Context
from daemons.control.directory import Actor, Member, Org
from daemons.control.workspaces import Workspaces


class Settings:
    def __init__(self, context: Context, workspaces: Workspaces) -> None:
        self._context = context
        self._workspaces = workspaces

    def change(self, actor: Actor, org: Org, member: Member | None, key: str, written: str | None) -> None:
        """With no value, the layer stops stating the setting."""
        context, setting = self._context, parse_key(key)
        value = None if written is None else setting.parse(written)
        scope = member.id if member else ""
        before = context.policies.layers(org, scope)
        if value is not None:
            before.check_within_ceiling(setting, value, for_member=bool(member))
        stated = dict(before.member if member else before.organisation)
        if stated.pop(setting.key, None) != value:
            stated |= {} if value is None else {setting.key: value}
            after = replace(before, member=stated) if member else replace(before, organisation=stated)
            old, new = (layers.effective(setting.key).value for layers in (before, after))
            event = SettingChanged(
                **org.by(actor.name),
                key=setting.key,
                member=member.email if member else None,
                before=old,
                after=new,
                reason="" if value else "unset",
            )
            with context.journal.change([event], waits=after.looser_than(before)):
                context.store.execute(
                    "DELETE FROM settings WHERE org_id = ? AND scope = ? AND key = ?", org.id, scope, setting.key
                )
                if value is not None:
                    context.store.put("settings", (org.id, scope, setting.key, value))
        context.take_effect()
        if setting.key == "profile":
            self._workspaces.align(org)
