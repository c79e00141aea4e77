"""Work is not lost: snapshots, rollbacks, moves to a newer image, and removed workspaces that come back."""

import json

import pytest

from tests.e2e.driving import Workspace, daemon_pid, eventually
from tests.e2e.web_driving import Person, operator_call

POOL = "/var/lib/appliance/pool"
REPOSITORIES = """
git init -q --bare /tmp/upstream; git clone -q /tmp/upstream clean 2>/dev/null; cd clean
git commit -qm first --allow-empty; git push -q origin HEAD; cd
git clone -q /tmp/upstream 'my app'; cd 'my app'
git commit -qm second --allow-empty; echo 1 >a; git stash -qu; echo 2 >b; echo 3 >c
git config core.fsmonitor 'touch /tmp/hook-ran'
"""


def labels(workspace):
    return [row["label"] for row in workspace.org.json(f"ws snapshots {workspace.name}")]


def free_megabytes(lab):
    return json.loads(lab.run("appliance status --json").stdout)["pool_free_bytes"] >> 20


def test_a_rollback_undoes_everything_and_can_itself_be_undone(lab, org, workspace):
    name = workspace.name
    workspace.run("head -c 200M /dev/zero >large; sync; echo good | sudo tee ~/f /usr/f")
    shell, before = workspace.spawn("echo ready; read; echo unsynced >late; echo alive"), free_megabytes(lab)
    assert shell.stdout.readline() == b"ready\n"
    org.cli(f"ws snapshot {name} Good_1.0")
    assert before - free_megabytes(lab) < 50
    assert shell.communicate(b"\n", 10)[0] == b"alive\n"
    assert "already has" in org.cli(f"ws snapshot {name} good_1.0", check=False).stderr
    workspace.run("rm large; echo bad | sudo tee ~/f /usr/f; sudo rm /usr/bin/tmux")
    state = "cat f /usr/f late; ls large /usr/bin/tmux; true"

    assert "--yes" in org.cli(f"ws rollback {name} Good_1.0", check=False).stderr
    assert "did you mean good_1.0" in org.cli(f"ws rollback {name} good_1 --yes", check=False).stderr
    assert "before-rollback-1" in org.cli(f"ws rollback {name} good_1.0 --yes").stdout
    assert workspace.run(state).stdout.split() == ["good", "good", "/usr/bin/tmux", "large"]
    assert workspace.fetch("https://allowed.test/hello") == "hello\n"
    assert org.event("workspace.rollback")["kept_as"] == "before-rollback-1"

    org.cli(f"ws stop {name}")
    org.cli(f"ws rollback {name} before-rollback-1 --yes")
    assert org.json("ws list")[0]["state"] == "stopped"
    assert workspace.run(state).stdout.split() == ["bad", "bad", "unsynced"]
    for label in labels(workspace):
        org.cli(f"ws snapshot {name} {label} --rm")
    eventually(lambda: free_megabytes(lab) > before + 100)
    assert lab.run(f"ls {POOL}/snapshots/{workspace.id}", check=False).returncode


def test_a_rollback_mends_a_damaged_volume_and_a_missing_snapshot_changes_nothing(lab, org, workspace):
    workspace.run("echo kept >f")
    org.cli(f"ws snapshot {workspace.name} lost")
    lab.run(f"rm {POOL}/snapshots/{workspace.id}/*")
    assert "left as it was" in org.cli(f"ws rollback {workspace.name} lost --yes", check=False).stderr
    org.cli(f"ws snapshot {workspace.name} sound")
    org.cli(f"ws stop {workspace.name}")
    lab.run(f"dd if=/dev/zero of={POOL}/volumes/{workspace.id}.img bs=4k count=1 conv=notrunc")
    assert "xfs_repair" in workspace.run("true", check=False).stderr
    org.cli(f"ws rollback {workspace.name} sound --yes")
    assert workspace.run("cat f").stdout == "kept\n"


def test_a_volume_that_hostd_left_frozen_is_thawed(lab, org, workspace):
    lab.run(f"fsfreeze -f /run/appliance/workspaces/{workspace.id}/volume; kill -KILL {daemon_pid(lab, 'hostd')}")
    lab.wait_until_healthy()
    assert workspace.run("echo written >f; sync f; cat f", timeout=20).stdout == "written\n"


def test_an_update_keeps_the_home_folder_and_a_rollback_brings_the_old_image_back(lab, org, workspace):
    name, images = workspace.name, "/var/lib/appliance/images"
    old, new = org.json("ws list")[0]["image"], "ab" * 32
    workspace.run("echo mine | sudo tee ~/f /etc/edition /usr/f")
    assert "already" in org.cli(f"ws update {name} --yes").stdout
    lab.run(f"cd {images}; cp -al {old} {new}; echo newer >{new}/rootfs/etc/edition; ln -sfn {new} default")
    try:
        assert "before-update-1" in org.cli(f"ws update {name} --yes").stdout
        assert workspace.run("cat f /etc/edition /usr/f", check=False).stdout.split() == ["mine", "newer"]
        assert org.json(f"ws snapshots {name}")[0]["image"] == old
        org.cli(f"ws rollback {name} before-update-1 --yes")
        assert org.json("ws list")[0]["image"] == old
        assert workspace.run("cat f /etc/edition /usr/f").stdout.split() == ["mine"] * 3
    finally:
        lab.run(f"cd {images}; ln -sfn {old} default; rm -rf {new}")


def test_removing_warns_of_unpushed_work_and_keeps_the_volume_until_it_is_purged(lab, org):
    owner, admin = Person.invited(org, "owner@kept.test"), Person.invited(org, "admin@kept.test", "admin")
    first = Workspace(org, owner.api("POST", "orgs/-/workspaces", {"name": "app"}))
    assert owner.api("POST", "orgs/-/workspaces/app/unpushed")["warning"] is None
    first.run(REPOSITORIES)
    uids = first.run("cat /proc/self/uid_map").stdout
    owner.api("PUT", "orgs/-/workspaces/app/ports/3000/shared")
    org.cli("ws snapshot app mark")
    org.cli("egress block denied.allowed.test --ws app")
    org.cli("egress allow '*.allowed.test'")
    org.cli("ws stop app")
    assert admin.api("POST", "orgs/-/workspaces/app/unpushed") == {
        "repositories": [],
        "warning": "app holds unpushed work of its owner's.",
    }
    assert org.json("ws list")[0]["state"] == "stopped"
    assert owner.call("DELETE", "orgs/-/workspaces/app?purge=true").status == 403
    assert org.cli("ws rm app --yes").stderr == (
        "Warning: app holds unpushed work in /home/dev/my app "
        "(2 uncommitted files, 1 unpushed commit, 1 stashed change).\n"
    )

    second = org.workspace("app")
    assert second.run("ls; cat /proc/self/uid_map").stdout.split()[1] != uids.split()[1]
    stale = admin.call("DELETE", f"orgs/-/workspaces/app?purge=true&id={first.id}")
    assert (stale.status, org.json("ws list")[0]["id"]) == (409, second.id)
    assert [rule for rule in org.json("egress list") if "denied.allowed.test" in str(rule)] == []
    assert "already has" in org.cli("ws restore app", check=False).stderr
    owner.api("POST", "orgs/-/removed-workspaces/app/restore", {"name": "back"})
    first.name = "back"
    assert first.run("cat 'my app/b'; ls /tmp/hook-ran", check=False).stdout == "2\n"
    assert (labels(first), owner.api("GET", "orgs/-/previews")) == (["mark"], [])
    assert [first.fetch(f"https://{host}.allowed.test/hello") == "hello\n" for host in ("other", "denied")] == [1, 0]

    owner.api("DELETE", "orgs/-/workspaces/back")
    assert [(row["name"], row["disk_bytes"] > 0) for row in org.json("ws removed")] == [("back", True)]
    assert lab.run(f"ls /run/appliance/workspaces/{first.id}", check=False).returncode
    org.cli("ws purge --yes")
    assert lab.run(f"find {POOL} -path '*{first.id}*'").stdout == ""
    assert "no removed workspace" in org.cli("ws restore back", check=False).stderr
    org.event("workspace.purge", workspace_id=first.id)


def test_the_search_for_unpushed_work_is_not_fooled_and_says_when_it_could_not_look(org, workspace):
    def answer():
        return operator_call(org.lab, "POST", f"orgs/{org.name}/workspaces/{workspace.name}/unpushed")

    places = ["/usr/src/app", "/usr/local/src/lib", "/opt/tool", "/home/dev/.local/share/chezmoi", "/home/dev/quiet"]
    workspace.run(f"""
        for place in {" ".join(places)}; do
            mkdir -p $place || sudo install -d -o dev $place
            git init -q $place; mkdir $place/new; touch $place/new/a $place/new/b
        done
        git -C quiet config status.showUntrackedFiles no""")
    assert {each["path"]: each["what"] for each in answer()["repositories"]} == dict.fromkeys(
        places, "2 uncommitted files"
    )
    workspace.run("rm /usr/bin/find", root=True)
    assert "may hold unpushed work" in answer()["warning"]


@pytest.mark.long
@pytest.mark.parametrize("daemon", ["hostd", "control"])
def test_a_kill_at_any_moment_of_a_snapshot_or_rollback_loses_nothing(lab, org, workspace, daemon):
    api = f"curl -s --unix-socket /run/appliance/control/operator.sock http://api/v1/orgs/{org.name}/workspaces"
    workspace.run("echo base >f")
    org.cli(f"ws snapshot {workspace.name} base")
    for step in range(12):
        workspace.run(f"echo {step} >f")
        snapshots, before = f"{api}/{workspace.name}/snapshots", labels(workspace)
        work = f"""{snapshots} --json '{{"label": "s{step}"}}'; {snapshots}/base/rollback -X POST"""
        lab.run(f"({work}) & sleep 0.{5 + 15 * step:03}; kill -KILL {daemon_pid(lab, daemon)}; wait; sleep 2.5")
        lab.wait_until_healthy()
        made = [label for label in labels(workspace) if label not in before]
        rolled_back = any(label.startswith("before-") for label in made)
        assert workspace.run("cat f").stdout == ("base\n" if rolled_back else f"{step}\n")
        assert len(lab.run(f"ls {POOL}/snapshots/{workspace.id}").stdout.split()) == len(labels(workspace))
        for label in made:
            org.cli(f"ws rollback {workspace.name} {label} --yes")
            assert workspace.run("cat f").stdout == f"{step}\n"
