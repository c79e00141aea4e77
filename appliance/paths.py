"""Where things live on an installed host. docs/architecture.md gives each one's owner and mode."""

from pathlib import Path

INSTALL = Path("/opt/appliance")
TOOLS = INSTALL / "tools"
ASSETS = INSTALL / "assets"

ETC = Path("/etc/appliance")
CONFIG = ETC / "config.json"
CA_BUNDLE = ETC / "ca-bundle.crt"
SECCOMP_PROFILE = Path("/usr/share/containers/seccomp.json")

STATE = Path("/var/lib/appliance")
CREDENTIALS = STATE / "credentials"
KEYS = STATE / "keys"
CHECKPOINTS = STATE / "checkpoints"
CHAINS = STATE / "audit"
INDEX = STATE / "index"
DATABASE = STATE / "control" / "state.db"
CHAT_STATE = STATE / "chat"
IMAGES = STATE / "images"
GIT_STATE = STATE / "git"
MODEL_STATE = STATE / "model"
PACKAGE_CACHE = STATE / "packages"
ACME_STATE = STATE / "acme"
POOL_FILE = STATE / "pool.img"
POOL = STATE / "pool"

LOGS = Path("/var/log/appliance")

RUN = Path("/run/appliance")
HOSTD_SOCKET = RUN / "hostd.sock"
AUDIT_SOCKET = RUN / "audit" / "audit.sock"
ARCHIVE_SOCKET = RUN / "audit" / "archive.sock"
OPERATOR_SOCKET = RUN / "control" / "operator.sock"
POLICY_SOCKET = RUN / "control" / "policy.sock"
CHECKS_SOCKET = RUN / "control" / "checks.sock"
WEB_SOCKET = RUN / "control" / "web.sock"
CHAT_TERMS_SOCKET = RUN / "control" / "chat.sock"
ADMISSIONS_SOCKET = RUN / "control" / "admissions.sock"
GIT_SOCKET = RUN / "git" / "git.sock"
MODEL_SOCKET = RUN / "model" / "model.sock"
PACKAGES_SOCKET = RUN / "packages" / "packages.sock"
ACME_WEBROOT = RUN / "acme"
ACME_CHALLENGES = ACME_WEBROOT / ".well-known" / "acme-challenge"
ATTACH_SOCKET = RUN / "attach" / "attach.sock"
CHAT_SOCKET = RUN / "chat" / "chat.sock"
CHAT_MODEL_SOCKETS = RUN / "chat-models"
NETWORKS = RUN / "networks"
WORKSPACES = RUN / "workspaces"
RUNC_ROOT = RUN / "runc"

# As a workspace sees them.
RUNTIME_INSIDE = "/run/appliance"
SSH_TOOLS_INSIDE = "/.appliance/ssh"
GH_SOCKET_NAME = "git.sock"
EDITOR_LAUNCHER = "/.appliance/start-editor"
EDITOR_SOCKET = "/run/lock/appliance-editor.sock"
