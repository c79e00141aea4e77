"""What each role may do, and which of it an API token's scopes leave."""

from enum import Enum
from typing import NamedTuple

from appliance.errors import Forbidden

SCOPES = {
    "read": "list and show, but not the record",
    "workspaces": "read, and create, use and remove workspaces",
    "admin": "read, and change whatever the role may",
    "audit": "read, and read the record",
}


class Need(Enum):
    """What a route asks of its caller."""

    NOTHING = "anyone"
    SIGN_IN = "any role"
    SESSION = "any role, but no token"
    WORK = "a member or an admin"
    OVERSEE = "an admin or an auditor"
    AUDIT = "an admin or an auditor, with the audit scope"
    ADMINISTER = "an admin"
    OPERATE = "an operator"
    ATTACH = "an attach token"


_ROLES = {
    Need.WORK: ("member", "admin"),
    Need.OVERSEE: ("admin", "auditor"),
    Need.AUDIT: ("admin", "auditor"),
    Need.ADMINISTER: ("admin",),
    Need.OPERATE: (),
}
_SCOPE_TO_CHANGE = {Need.WORK: "workspaces", Need.ADMINISTER: "admin", Need.OPERATE: "admin"}


class Standing(NamedTuple):
    role: str | None
    operator: bool
    kind: str
    """Of the session: `browser`, `cli`, `token` or `attach`."""
    scopes: frozenset[str] = frozenset()

    def require(self, need: Need, changes: bool) -> None:
        if (self.kind == "attach") != (need is Need.ATTACH):
            raise Forbidden("an attach token opens its workspace's tunnel, and nothing else does")
        if need in _ROLES and not self.operator and self.role not in _ROLES[need]:
            who = need.value.partition(",")[0]
            raise Forbidden(f"only {who} can do this, and your role is {self.role}")
        if self.kind != "token":
            return
        if need is Need.SESSION:
            raise Forbidden("a token cannot do this; sign in with `appliance login`")
        scope = "audit" if need is Need.AUDIT else _SCOPE_TO_CHANGE.get(need) if changes or need is Need.WORK else None
        if scope and scope not in self.scopes:
            raise Forbidden(f"this token lacks the scope {scope}; make one with `appliance token create`")

    def allows(self, need: Need, changes: bool = True) -> bool:
        try:
            self.require(need, changes)
        except Forbidden:
            return False
        return True
