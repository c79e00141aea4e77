"""Whether a member may use a computer. Codes, enrolment, the front door and the brokers all go by this."""

from appliance.policy.layers import Layers
from daemons.control.directory import Member, Org


def objection(org: Org, member: Member, layers: Layers) -> str | None:
    enabled = layers.effective("computers.enabled")
    if layers.effective("computers.granted").value != "true":
        return (
            f"{org.name} is not granted members' computers; the operator grants them with "
            f"`appliance policy set computers.granted true --org {org.name}`"
        )
    if enabled.value != "true":
        return (
            f"members' computers are off for {member.email}: computers.enabled is false, set by {enabled.layer}; "
            "an admin changes that with `appliance policy set`"
        )
    if member.suspended:
        return f"{member.email} is suspended; an admin can lift that"
    if member.role == "auditor":
        return f"{member.email} is an auditor, and only members and admins can use a computer"
    return None
