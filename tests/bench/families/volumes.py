"""A workspace's disk beside the host's own, and snapshots of one that holds 5 GB."""

import shlex
from dataclasses import replace
from statistics import median

from tests.bench.measuring import Result, alternate, stopwatch
from tests.e2e.driving import Org

IMAGE = "/var/lib/appliance/images/default/rootfs"
HOSTS_DISK = "/var/lib/containers/bench-home"
LONGEST_MS = 2000

# Real files, from the image: its Node packages become tarballs to install, and with its headers a repository.
PREPARE = """
set -e; mkdir app tarballs source
python3 - <<'END'
import io, json, tarfile
from pathlib import Path
wanted = {}
for number, manifest in enumerate(sorted(Path("/usr/share/nodejs").glob("*/package.json"))[::4]):
    name, bare = f"package{number}", json.dumps({"name": f"package{number}", "version": "1.0.0"}).encode()
    with tarfile.open(f"tarballs/{name}.tgz", "w:gz", compresslevel=1) as archive:
        header = tarfile.TarInfo("package/package.json")
        header.size = len(bare)
        archive.addfile(header, io.BytesIO(bare))
        archive.add(manifest.parent.resolve(), "package/lib", filter=lambda entry: None if entry.issym() else entry)
    wanted[name] = f"file:../tarballs/{name}.tgz"
Path("app/package.json").write_text(json.dumps({"dependencies": wanted}))
END
(cd app; npm install --offline --no-audit --no-fund >/dev/null)
cp -r /usr/include /usr/lib/python3* source; cd source
git init -q; git add -A 2>/dev/null; git -c user.name=a -c user.email=a@b.test -c gc.auto=0 commit -qm all
git repack -adq
"""
JOBS = {
    "npm ci": ("app/node_modules", "cd app && npm ci --offline --no-audit --no-fund >/dev/null"),
    "git checkout": ("checkout", "git clone -q source checkout"),
}
TIMED = """set -e; rm -rf {made}; sync -f .; sleep 1
began=$EPOCHREALTIME; ({job}); ended=$EPOCHREALTIME; sync -f .
echo $began $ended $EPOCHREALTIME $(find {made} -type f | wc -l)"""

FILL = """
import os
block = os.urandom(1 << 20)
for number in range(50_000):
    os.makedirs(folder := f"small/{number // 200}", exist_ok=True)
    with open(f"{folder}/{number}", "wb") as file: file.write(block[:21_475])
for number in range(4):
    with open(f"large{number}", "wb") as file: file.writelines([block] * 1024)
os.sync()
"""
# Left unsynced, as an agent would leave it.
CHANGE = """
import os, random
for number in random.sample(range(50_000), 1000):
    with open(f"small/{number // 200}/{number}", "wb") as file: file.write(os.urandom(21_475))
with open("large0", "r+b") as file:
    for _ in range(500): os.pwrite(file.fileno(), os.urandom(1 << 16), random.randrange(1 << 14) << 16)
"""


def on_the_host(lab, script):
    """The same programs as in a workspace, with the host's filesystem as the home folder."""
    enter = f"""set -e; install -d -o 1000 -g 1000 {HOSTS_DISK}; mount --bind {HOSTS_DISK} {IMAGE}/home/dev
        mount --rbind /dev {IMAGE}/dev; mount -t proc proc {IMAGE}/proc; mount -t tmpfs tmpfs {IMAGE}/tmp
        exec chroot --userspec 1000:1000 {IMAGE} env -C /home/dev HOME=/home/dev bash -c {shlex.quote(script)}"""
    return lab.run(f"unshare --mount bash -c {shlex.quote(enter)}", timeout=300)


def roomy_workspace(lab):
    org = Org(lab)
    org.cli("size set default --memory 4G --disk 8G")
    return org.workspace()


def disk(lab):
    workspace = roomy_workspace(lab)
    sides = [lambda script: workspace.run(script, timeout=300), lambda script: on_the_host(lab, script)]
    for run in sides:
        run(PREPARE)
    results, notes = [], []
    for name, (made, job) in JOBS.items():
        script = TIMED.format(made=made, job=job)
        rounds = alternate(
            *(lambda run=run, script=script: list(map(float, run(script).stdout.split())) for run in sides),
            rounds=5,
            warm_up=1,
        )
        (files,) = {each[3] for side in rounds for each in side}
        plain, synced = ([[1000 * (each[end] - each[0]) for each in side] for side in rounds] for end in (1, 2))
        results.append(Result(*plain, "ms", f"the host's disk, {name}", 0.85))
        with_sync = median(synced[1]) / median(synced[0])
        notes.append(f"{name} of {files:,.0f} files {results[-1].ratio:.2f}, or {with_sync:.2f} with a sync")
    workspace.org.remove()
    lab.run(f"rm -rf {HOSTS_DISK}")
    return replace(min(results, key=lambda result: result.ratio), note="; ".join(notes))


def snapshots(lab):
    workspace = roomy_workspace(lab)
    workspace.python(FILL, timeout=600)
    took = {"snapshot": [], "rollback": []}
    for number in range(7):
        for verb, more, said in [("snapshot", [], "Took"), ("rollback", ["--yes"], "Rolled")]:
            workspace.python(CHANGE)
            workspace.run(f"echo {verb} {number} >mark")
            command = ["appliance", "ws", verb, workspace.name, f"n{number}", "--org", workspace.org.name, *more]
            took[verb].append(stopwatch(lab, command, expect=said))
        assert workspace.run("cat mark").stdout == f"snapshot {number}\n"
    assert int(workspace.run("du -sm . | cut -f1").stdout) >= 5 * 1024
    workspace.org.remove()
    note = "; ".join(
        f"a {verb} takes {median(each):.0f} ms, and {max(each):.0f} at worst" for verb, each in took.items()
    )
    return Result(max(took.values(), key=median), [LONGEST_MS], "ms", "the goal", 1.0, note=note)


BENCHMARKS = {"workspace.disk": disk, "workspace.snapshot": snapshots}
