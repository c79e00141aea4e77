"""Values of settings that weaken a promise, and so are chosen only by someone who accepts that on the record.

No default or profile gives such a value. It is in force only where a layer states it, which takes an acceptance.
"""

from typing import NamedTuple

from appliance.errors import Conflict
from appliance.names import REGISTRIES


class Risk(NamedTuple):
    key: str
    value: str
    text: str
    presets: tuple[str, ...] = ()
    """Egress presets that are worth offering to whoever accepts."""
    operator_only: bool = False


class Unaccepted(Conflict):
    details = {"needs": "accept_risk"}

    def __init__(self, risk: Risk) -> None:
        super().__init__(f"setting {risk.key} to {risk.value} has a risk that must be accepted: {risk.text}")


COMPUTER_LIMITS = (
    "egress there is observed, not enforced; DNS is not filtered; the source on its disk is readable by whoever uses "
    "it; Docker is not offered"
)

_UPLOADS = "a workspace can upload anything to the registry, with anyone's token"
_UNSEEN = "; no package is recorded, blocked, held back for its age or cached, and no login is added"

RISKS = [
    Risk("computers.enabled", "true", f"a member's computer is outside the boundary, so {COMPUTER_LIMITS}"),
    *(Risk(f"packages.{name}", "publish", _UPLOADS) for name in REGISTRIES),
    *(Risk(f"packages.{name}", "tunnel", _UPLOADS + _UNSEEN) for name in REGISTRIES),
    Risk(
        "attach.enabled",
        "true",
        "a shell or a forwarded port can carry files in and out past the file-transfer rule",
        ("vscode", "jetbrains"),
    ),
    Risk(
        "docker",
        "privileged",
        "the workspace's root gets enough of the kernel that the firewall and no-credentials guarantees no longer hold",
        operator_only=True,
    ),
]


def risk_of(key: str, value: str | None) -> Risk | None:
    return next((risk for risk in RISKS if (risk.key, risk.value) == (key, value)), None)
