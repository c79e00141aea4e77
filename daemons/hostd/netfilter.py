"""What hostd and its firewall process agree on, and how hostd runs that process."""

import sys
from pathlib import Path
from typing import Literal

from daemons.hostd.programs import run

BRIDGE = "gateway"
HAS_IPV6 = Path("/proc/sys/net/ipv6").exists()
LOG_GROUP = 1
LOGGED_PER_SECOND = 50
SPOOFED = "spoofed"
UNROUTED = "unrouted"


def apply_rules(task: Literal["organisation", "host", "uninstall"]) -> bool:
    """Apply rules to the calling thread's network namespace, and return whether that changed anything."""
    return run(sys.executable, "-I", "-m", "daemons.hostd.firewall", task, timeout=30).strip() == "changed"
