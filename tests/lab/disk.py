"""The host's disk: an overlay on the cached layers, mounted in the keeper's namespace only."""

import shutil
from pathlib import Path

from tests.lab import checkout
from tests.lab.commands import call

HERE = Path(__file__).parent
# These hold the layers of containers' overlays, so they cannot lie on an overlay themselves.
VOLUMES = {"appliance": "var/lib/appliance", "containers": "var/lib/containers"}


def mount(plan):
    root, work, upper = plan.directory / "root", plan.directory / "work", plan.disk / "root"
    for directory in (root, work, upper):
        directory.mkdir(parents=True)
    lower = ":".join(f"{layer}/root" for layer in plan.layers)
    # With these features off, the upper directory can serve as a lower one later.
    features = "index=off,metacopy=off,redirect_dir=off,volatile"
    options = f"lowerdir={lower},upperdir={upper},workdir={work},{features}"
    call("mount", "-t", "overlay", "-o", options, "lab", root)

    for name, mount_point in VOLUMES.items():
        volume = plan.disk / "volumes" / name
        _fill(volume, Path(plan.layers[0]) / "volumes" / name)
        (root / mount_point).mkdir(exist_ok=True)
        call("mount", "--bind", volume, root / mount_point)
    _furnish(root, plan)
    return root


def _fill(volume, cached):
    volume.mkdir(parents=True)
    if not cached.exists():
        return
    for entry in cached.iterdir():
        # Images are large and never change in place, so they are linked rather than copied.
        call("cp", "--archive", *(["--link"] if entry.name == "images" else []), entry, volume)
    call("chown", "--reference", cached, volume)
    shutil.copymode(cached, volume)


def _furnish(root, plan):
    checkout.copy_to(root / "root/appliance")
    shutil.copy(HERE / "inventory.yaml", root / "root/inventory.yaml")
    shutil.copy(HERE / "guest/init.py", root / "usr/local/sbin/lab-init")
    shutil.copy(HERE / "guest/lab-seen", root / "usr/local/bin/lab-seen")

    (root / "root/.ssh").mkdir(mode=0o700, exist_ok=True)
    shutil.copy(plan.directory / "ssh_key.pub", root / "root/.ssh/authorized_keys")

    seen = root / "var/log/lab-seen.jsonl"
    seen.touch()
    plan.seen.touch()
    call("mount", "--bind", "-o", "ro", plan.seen, seen)
