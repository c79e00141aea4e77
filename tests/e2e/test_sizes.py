"""Sizes and quotas. The lab's default size is 2 CPUs, 1 GB of memory and 2 GB of disk."""

from tests.e2e.driving import Workspace
from tests.e2e.web_driving import Person

LIMITS = """
cd /sys/fs/cgroup; echo $(($(cat memory.max memory/memory.limit_in_bytes 2>/dev/null) >> 20))
df -m --output=size ~ | tail -n 1"""


def megabytes(workspace):
    memory, disk = map(int, workspace.run(LIMITS).stdout.split())
    return memory, round(disk / 1024)


def test_a_workspace_gets_its_size_and_its_disk_grows_while_it_runs(org):
    owner, admin = Person.invited(org, "owner@sizes.test"), Person.invited(org, "admin@sizes.test", "admin")
    assert "only an operator" in admin.call("PUT", "orgs/-/sizes/large", {"memory": "2G"}).json["error"]
    org.cli("size set large --memory 2G --disk 3G")
    admin.api("PUT", "orgs/-/sizes/small", {"cpus": 0.5, "memory": " 256 MB", "disk": "1g"})
    assert "did you mean small" in org.cli("ws create w --size smal", check=False).stderr
    workspace = Workspace(org, owner.api("POST", "orgs/-/workspaces", {"name": "w", "size": "small"}))
    assert megabytes(workspace) == (256, 1)

    shell = workspace.spawn("echo ready; read; fallocate -l 2G f && echo fits")
    assert shell.stdout.readline() == b"ready\n"
    owner.api("PUT", "orgs/-/workspaces/w/size", {"size": "large"})
    assert shell.communicate(b"\n", 20)[0] == b"fits\n"
    assert owner.call("PUT", "orgs/-/workspaces/w/size", {"disk": "4G"}).status == 403
    assert "cannot shrink" in org.cli("ws resize w --disk 2G", check=False).stderr
    assert "whole pool" in org.cli("ws resize w --disk 9T", check=False).stderr
    org.cli("ws stop w")
    org.cli("ws resize w --disk 4G")
    assert megabytes(workspace) == (2048, 4)

    org.cli("policy set quota.memory_gb 2.25")
    assert "quota.memory_gb is 2.25" in org.cli("ws create more", check=False).stderr
    org.cli("ws create more --size small")
    assert {"key": "quota.disk_gb", "member": None, "used": 5, "limit": None} in org.json("quota")


def test_removed_workspaces_may_take_as_much_disk_again_and_no_more(org):
    org.cli("policy set quota.disk_gb 2")
    for name in ("first", "second"):
        org.cli(f"ws create {name}")
        org.cli(f"ws rm {name} --yes")
    assert "ws purge" in org.cli("ws create third", check=False).stderr
    org.cli("ws restore first")
    org.cli("ws rm first --yes --purge")
    org.cli("ws create third")
