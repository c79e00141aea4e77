"""`ws cp` through the front door, recorded and hashed, beside plain OpenSSH to the same host."""

from functools import cache, partial

from tests.bench.measuring import Result, alternate, stopwatch

MEGABYTES, SMALL_FILES = 1024, 10_000
SSH = "-i /root/files/key -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error"
SIGNED_IN = "XDG_CONFIG_HOME=/root/files appliance"
INSIDE = "appliance ws exec files --org acme --"
PREPARE = f"""
set -e
mkdir -p /root/files /root/.ssh; cd /root/files
ssh-keygen -q -t ed25519 -N '' -f key; cat key.pub >>/root/.ssh/authorized_keys
echo correct-horse-lab | {SIGNED_IN} login appliance.test --email dev@acme.test --password-stdin
{SIGNED_IN} ws create files
head -c {MEGABYTES}M /dev/urandom >big
for folder in small/{{1..100}}; do mkdir -p $folder
    head -c {SMALL_FILES * 10} big | split -b 1000 - $folder/; done
"""


@cache
def _prepare(lab):
    lab.run(PREPARE, timeout=300)


def _checksum(lab, name, inside):
    script = f"sh -c 'find {name} -type f | LC_ALL=C sort | xargs cat | cksum'"
    return lab.run(f"cd /root/files; {INSIDE * inside} {script}").stdout


def _seconds(lab, copy, expected, inside):
    taken = stopwatch(lab, ["sh", "-c", f"cd /root/files && {copy} && echo copied"], expect="copied")
    assert _checksum(lab, "copy", inside) == expected
    lab.run(f"cd /root/files; {INSIDE * inside} rm -rf copy")
    return taken / 1000


def compare(name, upload, lab):
    _prepare(lab)
    # A workspace's disk in the lab has room for one copy.
    lab.run(f"{INSIDE} rm -rf big small" + f"; {SIGNED_IN} ws cp /root/files/{name} files:" * (not upload))
    ours = f"{name} files:copy" if upload else f"files:{name} copy"
    theirs = f"{name} localhost:files/copy" if upload else f"localhost:files/{name} copy"
    expected = _checksum(lab, name, inside=False)
    samples = alternate(
        partial(_seconds, lab, f"{SIGNED_IN} ws cp {ours}", expected, upload),
        partial(_seconds, lab, f"scp -qr {SSH} {theirs}", expected, False),
        rounds=3,
        warm_up=0,
    )
    return Result(*samples, "s", peer="OpenSSH's scp", goal=0.5 if name == "big" else 1.0)


BENCHMARKS = {
    f"files.{name}-{'up' if upload else 'down'}": partial(compare, name, upload)
    for name in ("big", "small")
    for upload in (True, False)
}
