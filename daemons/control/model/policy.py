"""What the model proxy is told, and what a workspace is given to find it."""

from daemons.control.directory import Member, Org, Workspace
from daemons.control.policies import Furnishings, Policies


class ModelPolicies:
    def __init__(self, policies: Policies) -> None:
        self._policies = policies

    def for_daemon(self, org: Org, workspaces: list[Workspace]) -> bytes:
        return b""

    def furnishings(self, org: Org, owner: Member | None, workspace: Workspace) -> Furnishings:
        return Furnishings({}, {})
