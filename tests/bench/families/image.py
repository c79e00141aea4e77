"""Workspaces on a large image, and from a dev container that has been built before."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

from tests.bench.families.workspace import (
    COMMAND,
    DEFAULT_FILES,
    NAME,
    OUTPUT,
    SECONDS_TO_SETTLE,
    WORKSPACES,
    beside_podman,
    give_podman,
)
from tests.bench.measuring import Result, alternate, stopwatch
from tests.e2e.image_driving import blobs, busybox, commit, oci_archive
from tests.lab.github import GitHub

LEAST_BYTES = 2e9
# The default image's 30,000 files, and more.
FILL = "mkdir data && cd data && yes | head -c 1400M | split -b 1M"
FURTHER = "/var/lib/containers/further"
LARGE_FILES = f"{DEFAULT_FILES} -C {FURTHER} ./data"
REPOSITORY = "acme/devcontainer"
CONFIG = {"build": {"dockerfile": "Dockerfile"}, "postCreateCommand": "printf %s-%s first output >~/made"}


def large_image(lab):
    lab.put("/root/large/Dockerfile", f"FROM default\nRUN cd / && {FILL}\n")
    with ThreadPoolExecutor(1) as meanwhile:
        ours = meanwhile.submit(lab.run, "appliance image build large /root/large --org acme --json", timeout=900)
        lab.run(f"mkdir -p {FURTHER} && cd {FURTHER} && {FILL}", timeout=900)
        give_podman(lab, "localhost/large", LARGE_FILES)
    assert json.loads(ours.result().stdout)["size"] > LEAST_BYTES
    lab.run(f"rm -r {FURTHER}; sync", timeout=900)
    create = {"path": WORKSPACES, "body": {"name": NAME, "image": "large"}}
    execute = {"path": f"{WORKSPACES}/{NAME}/exec", "body": {"command": COMMAND}}
    try:
        return beside_podman(lab, create, execute, 2.0, "localhost/large", LARGE_FILES, rounds=9, warm_up=1)
    finally:
        lab.run("podman rmi localhost/large; appliance image rm large --org acme")


def unchanged_dev_container(lab):
    hub = GitHub(lab)
    # Only the first workspace pays for an image's size, so a small one is the harder case.
    lab.run("appliance image import small - --org acme", stdin=oci_archive(blobs(busybox(lab))))
    files = {"devcontainer.json": json.dumps(CONFIG), "Dockerfile": "FROM small\nRUN echo built >/built\n"}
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
    (later,) = alternate(one_round, rounds=5, warm_up=0)
    assert builds() == before + 1, "an unchanged dev container was built again"
    return Result(
        later, [first], "ms", "its first workspace", 1.0, note=f"{len(later)} further workspaces built nothing"
    )


BENCHMARKS = {"workspace.start-2gb": large_image, "workspace.devcontainer": unchanged_dev_container}
