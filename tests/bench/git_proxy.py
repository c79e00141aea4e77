"""FINOS git-proxy on the lab host, with its cache and its scan of diffs on, forwarding to the lab's Gitea.

Like the other peers it has a link of its own into the workspace, with no bridge, firewall or TLS.
"""

import functools
import json
import os
import secrets
import shlex
from itertools import count
from pathlib import Path

from tests.e2e.driving import eventually
from tests.lab import blank, cache, conda
from tests.lab.commands import call
from tests.lab.outside.services.github.gitea import EVERYTHING
from tests.lab.outside.services.github.sites import GITEA_HOST

VERSION = "2.4.0"
NAME = f"git-proxy {VERSION}"
NODE = "nodejs=24.16.0"
ADDRESS, WORKSPACE_ADDRESS = "10.79.0.1", "10.79.0.2"
HOME = "/var/lib/containers/git-proxy"
"""On a real filesystem, as the broker's mirrors are."""

SECRET_PATTERNS = {
    "AWS key": "(AKIA|ASIA)[A-Z0-9]{16}",
    "GitHub token": "gh[pousr]_[A-Za-z0-9._-]{36,}",
    "Google key": "AIza[A-Za-z0-9_-]{35}",
    "Slack token": "xox[abprs]-[A-Za-z0-9-]{10,}",
    "Private key": "-----BEGIN [A-Z ]*PRIVATE KEY-----",
}
# Its own automatic approval, by this hook, refuses the first push and lets a second one through.
APPROVING_HOOK = "#!/bin/sh\ncat >/dev/null\n"
# This lets the first one through, once every check has passed.
APPROVING_PLUGIN = """
const { PushActionPlugin, PushPhase } = require("@finos/git-proxy/plugin");
async function approve(request, action) {
  if (action.continue()) action.setAllowPush();
  return action;
}
module.exports = new PushActionPlugin(approve, { phase: PushPhase.BEFORE_APPROVAL });
"""
# It lets `admin` push to every listed repository, and asks Gitea whose token a push carries.
ADD_PUSHER = """
const [password, gitea] = process.argv.slice(1);
require("@finos/git-proxy/db")
  .createUser("admin", password, "admin@lab.test", true, "", false, { gitea })
  .then(() => process.exit());
"""

_ports = count(8100)


def start(workspace, repo, in_one_push):
    """Start an instance for the repository, and return the URL that the workspace pushes to."""
    lab, port = workspace.lab, next(_ports)
    _install(workspace)
    folder = f"{HOME}/{port}"
    owner, name = repo.split("/")
    settings = {
        "serverPort": port,
        "uiPort": next(_ports),
        "cookieSecret": secrets.token_hex(),
        "authorisedList": [{"project": owner, "name": name, "url": f"https://{GITEA_HOST}/{repo}.git"}],
        "scmProviders": [{"name": "gitea", "type": "forgejo", "host": GITEA_HOST}],
        "cache": {"enabled": True},
        "commitConfig": {"diff": {"block": {"providers": SECRET_PATTERNS}}},
        "plugins": [f"{folder}/approve.cjs"] if in_one_push else [],
    }
    lab.put(f"{folder}/settings.json", json.dumps(settings))
    if in_one_push:
        lab.put(f"{folder}/approve.cjs", APPROVING_PLUGIN)
    else:
        lab.put(f"{folder}/hooks/pre-receive.sh", APPROVING_HOOK, mode=0o755)
    node, program = f"{HOME}/node/bin/node", f"{HOME}/node_modules/@finos/git-proxy/dist/index.js"
    lab.run(
        f"""set -e
        cd {folder}
        {node} -e {shlex.quote(ADD_PUSHER)} {secrets.token_hex()} {EVERYTHING}
        systemd-run --unit bench-git-proxy-{port} --same-dir -p StandardOutput=append:{folder}/log \\
            -E HOME={folder} -E NODE_ENV=production -E NODE_EXTRA_CA_CERTS=/{blank.CA} \\
            {node} {program} --config settings.json
        """
    )
    eventually(lambda: lab.run(f"ss -Hltn sport = :{port}").stdout, 60)
    return f"http://{ADDRESS}:{port}/{GITEA_HOST}/{repo}.git"


@functools.cache
def _install(workspace):
    lab, node = workspace.lab, conda.layer("node", [NODE])
    modules = cache.layer("git-proxy", [VERSION, node], lambda directory: _build(directory, node))
    home = lab.plan.disk / "volumes/containers" / Path(HOME).name
    home.mkdir()
    call("cp", "--archive", "--link", node, home / "node")
    call("cp", "--archive", "--link", modules / "node_modules", home)
    lab.run(
        f"""set -e
        command -v git || (apt-get update -qq && apt-get install -qq --no-install-recommends git)
        ip link add git-proxy type veth peer name git-proxy netns {workspace.init_pid}
        ip address add {ADDRESS}/30 dev git-proxy; ip link set git-proxy up
        nsenter -t {workspace.init_pid} -n sh -ec \\
            'ip address add {WORKSPACE_ADDRESS}/30 dev git-proxy; ip link set git-proxy up'
        """,
        timeout=300,
    )


def _build(directory, node):
    environment = os.environ | {"PATH": f"{node}/bin:{os.environ['PATH']}"}
    call("npm", "install", "--ignore-scripts", "--prefix", directory, f"@finos/git-proxy@{VERSION}", env=environment)
