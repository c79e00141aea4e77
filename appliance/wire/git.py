"""What control and the git broker ask of each other."""

from appliance import paths
from appliance.policy.git import Command
from appliance.wire.calls import Daemon
from appliance.wire.codec import Message

GIT = Daemon("the git broker", paths.GIT_SOCKET)
CHECKS = Daemon("control", paths.CHECKS_SOCKET)


class ReachApp(Message):
    """For the broker, which can connect out: have hostd inspect the GitHub App. Answered by hostd's App."""

    host: str
    staged: bool
    org_id: str
    """Whose `proxy` credential to spend, if there is a proxy."""


class AskApproval(Message):
    """For control. With no `detail` it only asks after the request."""

    workspace_id: str
    subject: str
    summary: str
    detail: str | None


class Standing(Message):
    state: str
    """`pending`, `allowed`, `denied`, or `none`."""
    request: str = ""
    decided_by: str | None = None


class SpendApproval(Message):
    request: str


class RunCheck(Message):
    """For control. A pack with the commit and its tree comes with it, and hanging up ends the command."""

    workspace_id: str
    name: str
    command: Command
    commit: str


class CheckRan(Message):
    status: int
    output: str
