"""How the egress proxy leads a workspace's connection to the package proxy."""

from appliance.policy.hosts import Host
from appliance.wire.codec import Message


class Introduction(Message):
    """One frame, after which the connection carries the workspace's own bytes, TLS or not."""

    workspace_id: str
    host: Host
    port: int
