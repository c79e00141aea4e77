"""Changing policy settings, for an organisation, a member or a workspace."""

from dataclasses import replace

from appliance.audit.events import AnyEvent, RiskAccepted, SettingChanged
from appliance.errors import Forbidden, Invalid
from appliance.names import PROVIDER_CREDENTIALS
from appliance.policy.model_names import require_known_providers
from appliance.policy.risks import Unaccepted, risk_of
from appliance.policy.settings import EVERYTHING, parse_key, selected
from daemons.control.context import Context
from daemons.control.directory import Actor, Member, Org, Workspace
from daemons.control.workspaces import Workspaces


class Settings:
    def __init__(self, context: Context, workspaces: Workspaces) -> None:
        self._context = context
        self._workspaces = workspaces

    def change(
        self,
        actor: Actor,
        org: Org,
        member: Member | None,
        key: str,
        written: str | None,
        workspace: Workspace | None = None,
        accept_risk: bool = False,
    ) -> None:
        """With no value, the layer stops stating the setting. With a workspace, `member` is its owner."""
        context, setting = self._context, parse_key(key)
        value = None if written is None else setting.parse(written)
        if workspace and not setting.key.startswith("model."):
            raise Invalid(f"{setting.key} is set for an organisation or a member; only model settings take --ws")
        if member and setting.key == "telemetry.collect":
            raise Invalid("telemetry.collect is set for the whole organisation, since a batch names no member")
        if setting.key == "computers.granted" and not actor.operator:
            raise Forbidden("only the operator changes computers.granted; an admin's switch is computers.enabled")
        if setting.key == "model.allow" and value and value != EVERYTHING:
            require_known_providers(selected(value), [*PROVIDER_CREDENTIALS, *context.models.endpoints(org)])
        scope = workspace.id if workspace else member.id if member else ""
        layer = "workspace" if workspace else "member" if member else "organisation"
        before = context.models.layers(org, member, workspace)
        if value is not None:
            before.check_within_ceiling(setting, value, for_member=bool(member), for_workspace=bool(workspace))
        risk = risk_of(setting.key, value)
        if risk and risk.operator_only and not actor.operator:
            raise Forbidden(f"only an operator can set {risk.key} to {risk.value}, since {risk.text}")
        if risk and not accept_risk:
            raise Unaccepted(risk)
        stated = dict(getattr(before, layer))
        if stated.pop(setting.key, None) != value:
            stated |= {} if value is None else {setting.key: value}
            after = replace(before, **{layer: stated})
            old, new = (layers.effective(setting.key).value for layers in (before, after))
            about = (context.directory.about(workspace, actor.name) if workspace else org.by(actor.name)) | {
                "key": setting.key,
                "member": member.email if member and not workspace else None,
            }
            events: list[AnyEvent] = [RiskAccepted(**about, value=risk.value, risk=risk.text)] if risk else []
            events.append(SettingChanged(**about, before=old, after=new, reason="" if value else "unset"))
            with context.journal.change(events, waits=bool(risk) or after.looser_than(before)):
                context.store.execute(
                    "DELETE FROM settings WHERE org_id = ? AND scope = ? AND key = ?", org.id, scope, setting.key
                )
                if value is not None:
                    context.store.put("settings", (org.id, scope, setting.key, value))
        context.take_effect()
        if setting.key in ("profile", "docker", "model.provider_tools"):
            self._workspaces.align(org)
