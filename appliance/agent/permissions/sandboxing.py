"""Layer 9: what confines a call, and what is offered when that stops it."""

from msgspec.structs import replace

from appliance.agent.executor import Confinement
from appliance.agent.permissions.configuration import Effective
from appliance.agent.permissions.law import Law
from appliance.agent.permissions.occasion import Occasion
from appliance.agent.permissions.verdicts import Call, Ground, Refusal


def confinement(effective: Effective, law: Law, unwritable: list[str]) -> Confinement:
    mode = "read-only" if law.fault else effective.sandbox_mode
    return Confinement(mode, effective.sandbox_network, tuple(dict.fromkeys([*law.protected, *unwritable])))


async def holds(call: Call, wanted: Confinement, law: Law, occasion: Occasion, asks: bool) -> list[Ground]:
    """A command that should be confined and cannot be runs only on a person's word, each time."""
    executor = occasion.executor
    if call.script is None or wanted.mode not in ("read-only", "workspace-write") or await executor.sandbox() != "none":
        return []
    if law.fault:
        raise Refusal(Ground("law", "malformed", law.fault))
    if asks and occasion.ask:
        reason = "No sandbox works here, so this command would run unconfined, with all of your access."
        return [Ground("sandbox", "unconfined", reason, rememberable=False)]
    reason = (
        f"No sandbox works here to hold the command to {wanted.mode}, and nobody is asked. The user can approve each "
        "command in the Ask posture, or set sandbox_mode to danger-full-access or external-sandbox."
    )
    raise Refusal(Ground("sandbox", "unconfined", reason), "unanswered" if asks else "refused")


def elevated(current: Confinement, law: Law) -> tuple[Confinement, str] | None:
    """The widest confinement that still keeps the law, and the same in words."""
    if law.fault or current.mode not in ("read-only", "workspace-write"):
        return None
    if not current.protected:
        return Confinement("danger-full-access", network=True), "outside the sandbox, with all of your access"
    wider = replace(current, mode="workspace-write", network=True)
    words = "with the network and a writable workspace, but for its protected paths"
    return None if wider == current else (wider, words)
