"""What the installer puts on a host beside the daemons' own paths."""

from pathlib import Path

from appliance import paths

RELEASES = paths.INSTALL / "releases"
CURRENT = paths.INSTALL / "current"
PYTHON = CURRENT / "bin" / "python"
HARDEN = paths.INSTALL / "libexec" / "harden"
COMMAND = Path("/usr/local/bin/appliance")
DAEMONS = Path("/usr/local/sbin/appliance-daemons")
REMEMBERED_SETTINGS = paths.ETC / "settings.json"
DEFAULT_IMAGE = paths.IMAGES / "default"
LOGS = Path("/var/log/appliance")
INSTALLER_CACHE = Path("/var/cache/appliance")

SERVICE_USERS = tuple(
    f"appliance-{name}"
    for name in (
        "control",
        "audit",
        "dns",
        "egress",
        "git",
        "model",
        "packages",
        "forward",
        "frontdoor",
        "attach",
        "chat",
        "acme",
    )
)
