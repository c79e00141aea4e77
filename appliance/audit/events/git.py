"""The git broker's events."""

from appliance.audit.events.base import Counted


class GitFlood(Counted, kw_only=True, tag="git.flood"):
    pass


GitEvent = GitFlood
