"""From nothing to the first command's output, beside podman on the same image."""

import functools
import time

from tests.bench.measuring import Result, alternate, stopwatch
from tests.lab.packages import PODMAN

NAME = "bench"
# The output is not in the command, so a reply that only repeats the request cannot pass.
COMMAND = ["printf", "%s-%s", "first", "output"]
OUTPUT = "first-output"
WORKSPACES = "/v1/orgs/acme/workspaces"
IMAGE = "localhost/default"
DEFAULT_FILES = "-C /var/lib/appliance/images/default/rootfs ."
# The kernel frees namespaces after a removal has returned; that must not be charged to the next round.
SECONDS_TO_SETTLE = 0.5

# podman's default limits are above the hard ones of a root that may not raise them.
INSTALL_PODMAN = f"""
set -eo pipefail
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends {" ".join(PODMAN)}
cat >/etc/containers/containers.conf <<END
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
END
test "$(podman info --format '{{{{.Store.GraphDriverName}}}}')" = overlay
"""


@functools.cache
def install_podman(lab):
    lab.run(INSTALL_PODMAN, timeout=600)
    return lab.run("podman --version").stdout.replace("version ", "").strip()


@functools.cache
def give_podman(lab, image, files):
    """`files` are tar's arguments."""
    peer = install_podman(lab)
    lab.run(f"set -eo pipefail; tar -c {files} | podman import --quiet - {image}; sync", timeout=900)
    return peer


def beside_podman(lab, create, execute, goal, image=IMAGE, files=DEFAULT_FILES, **rounds):
    peer = give_podman(lab, image, files)

    def one_round(*steps, remove):
        milliseconds = stopwatch(lab, *steps, expect=OUTPUT)
        lab.run(remove)
        time.sleep(SECONDS_TO_SETTLE)
        return milliseconds

    ours, theirs = alternate(
        lambda: one_round(create, execute, remove=f"appliance ws rm {NAME} --org acme --purge --yes"),
        lambda: one_round(
            ["podman", "run", "-d", "--network", "bridge", "--name", NAME, image, "sleep", "infinity"],
            ["podman", "exec", NAME, *COMMAND],
            remove=f"podman rm --force --time 0 {NAME}",
        ),
        **rounds,
    )
    return Result(ours, theirs, "ms", peer, goal)


def through_the_api(lab):
    create = {"path": WORKSPACES, "body": {"name": NAME}}
    execute = {"path": f"{WORKSPACES}/{NAME}/exec", "body": {"command": COMMAND}}
    return beside_podman(lab, create, execute, goal=2.0)


def through_the_cli(lab):
    create = ["appliance", "ws", "create", NAME, "--org", "acme"]
    execute = ["appliance", "ws", "exec", NAME, "--org", "acme", "--", *COMMAND]
    return beside_podman(lab, create, execute, goal=1.0)


BENCHMARKS = {"workspace.start": through_the_api, "workspace.cli": through_the_cli}
