"""Workspaces on a large image, and from a dev container that has been built before."""

import json
import time

from tests.bench.families.workspace import (
    COMMAND,
    NAME,
    OUTPUT,
    SECONDS_TO_SETTLE,
    WORKSPACES,
    beside_podman,
    install_podman,
)
from tests.bench.measuring import Result, alternate, stopwatch
from tests.e2e.image_driving import commit
from tests.lab.github import GitHub

LEAST_BYTES = 2e9
# The default image's 30,000 files, and more.
LARGE = "FROM default\nRUN mkdir /data && cd /data && head -c 1400M /dev/urandom | split -b 1M\n"
REPOSITORY = "acme/devcontainer"
CONFIG = {"build": {"dockerfile": "Dockerfile"}, "postCreateCommand": "printf %s-%s first output >~/made"}


def large_image(lab):
    install_podman(lab)
    lab.put("/root/large/Dockerfile", LARGE)
    made = json.loads(lab.run("appliance image build large /root/large --org acme --json", timeout=900).stdout)
    assert made["size"] > LEAST_BYTES
    root = f"/run/appliance/images/{made['digest']}/home/rootfs"
    lab.run(f"tar -C {root} --owner 0 --group 0 -c . | podman import --quiet - localhost/large; sync", timeout=900)
    create = {"path": WORKSPACES, "body": {"name": NAME, "image": "large"}}
    execute = {"path": f"{WORKSPACES}/{NAME}/exec", "body": {"command": COMMAND}}
    try:
        return beside_podman(lab, create, execute, goal=2.0, image="localhost/large")
    finally:
        lab.run("podman rmi localhost/large; appliance image rm large --org acme")


def unchanged_dev_container(lab):
    hub = GitHub(lab)
    files = {"devcontainer.json": json.dumps(CONFIG), "Dockerfile": "FROM default\nRUN pip install six\n"}
    commit(hub, hub.create_repo(REPOSITORY), {f".devcontainer/{name}": text for name, text in files.items()})
    lab.run(f"appliance repo grant {REPOSITORY} --org acme")

    def builds():
        return lab.run("appliance audit tail -n 100000 --json --type workspace.image.begin --org acme").stdout.count(
            "\n"
        )

    def one_round():
        create = {"path": WORKSPACES, "body": {"name": NAME, "repo": REPOSITORY}}
        execute = {"path": f"{WORKSPACES}/{NAME}/exec", "body": {"command": ["cat", "made"]}}
        milliseconds = stopwatch(lab, create, execute, expect=OUTPUT)
        lab.run(f"appliance ws rm {NAME} --org acme --yes --purge")
        time.sleep(SECONDS_TO_SETTLE)
        return milliseconds

    before, first = builds(), one_round()
    assert builds() == before + 1
    (later,) = alternate(one_round, rounds=7, warm_up=0)
    assert builds() == before + 1, "an unchanged dev container was built again"
    return Result(
        later, [first], "ms", "its first workspace", 1.0, note=f"{len(later)} further workspaces built nothing"
    )


BENCHMARKS = {"workspace.start-2gb": large_image, "workspace.devcontainer": unchanged_dev_container}
