"""Containers in a workspace: off by default, rootless with every guarantee, and privileged on the record."""

from pathlib import Path

import pytest

from appliance.addresses import GATEWAY
from tests.e2e import test_isolation as isolation
from tests.e2e.driving import eventually
from tests.e2e.git_driving import DEV
from tests.e2e.web_driving import CONSOLE, Person

BASE_IMAGE = (Path(__file__).parent / "guest/base_image.sh").read_text()
COMPOSE = """
services:
  web:
    build: .
    ports: ["8080:80"]
"""


@pytest.fixture(scope="module")
def nest(team):
    """A workspace with rootless Docker and the image `base`."""
    team.cli("policy set docker rootless")
    workspace = team.workspace(owner=DEV)
    workspace.run(BASE_IMAGE)
    return workspace


def builds_runs_and_composes(team, workspace):
    repo = team.repo(cloned=False)
    dockerfile = f"""
        FROM base
        RUN pip install six
        RUN git clone {repo.url} /app
        USER 1234
        CMD ["python3", "-m", "http.server", "80", "--directory", "/app"]
    """
    workspace.run("mkdir project; cat >project/Dockerfile", stdin=dockerfile.encode())
    workspace.run("cat >project/compose.yaml", stdin=COMPOSE.encode())
    workspace.run("cd project; docker build -t app . && docker compose up -d")
    assert "refs/heads/main" in eventually(lambda: workspace.fetch("http://localhost:8080/.git/HEAD").partition(" ")[2])
    inside = f"pip download -q -d /tmp six && git clone -q {repo.url} /tmp/again && curl -sS http://web/.git/HEAD"
    assert "refs/heads/main" in workspace.run(f"cd project; docker compose exec -T web sh -c '{inside}'").stdout
    workspace.run("cd project; docker compose down -t 0")
    assert workspace.run("docker inspect app --format '{{.Config.Env}}'").stdout == "[PATH=/usr/bin]\n"
    assert len(team.events("git.fetch", workspace=workspace.name, actor=DEV)) >= 2
    team.event("egress.open", workspace=workspace.name, host="pypi.lab.test")


def test_it_is_off_by_default_and_says_how_to_turn_it_on(team):
    refused = team.home.run("docker ps", check=False)
    assert (refused.returncode, "policy set docker rootless" in refused.stderr) == (125, True)
    assert team.home.run("ls /dev/net/tun", check=False).returncode


def test_an_unchanged_dockerfile_installs_and_clones_in_a_build_and_under_compose(team, nest):
    builds_runs_and_composes(team, nest)


def test_a_container_is_filtered_and_recorded_as_its_workspace(lab, team, nest):
    hidden = team.repo(grant=None)
    addresses = [lab.outside_address, lab.host_address, GATEWAY]
    script = f"""
        curl -sS https://allowed.test/hello
        curl -sS --resolve nested.unlisted.test:443:{GATEWAY} https://nested.unlisted.test/hello
        git clone -q {hidden.url}
        {isolation.probe(*addresses)}
        ls /app {hidden.name}; true"""
    assert lab.run(isolation.probe(lab.outside_address)).stdout.split() == [lab.outside_address]
    assert nest.run("docker run -i --rm --privileged base sh", stdin=script.encode()).stdout == "hello\n"
    about = {"workspace": nest.name, "actor": DEV}
    team.event("egress.open", **about, host="allowed.test")
    team.event("egress.refuse", **about, host="nested.unlisted.test")
    team.event("firewall.drop", **about, destination=lab.outside_address, port=isolation.PORT)
    assert not any("nested.unlisted" in str(entry) for entry in lab.seen())


def test_rootless_gives_the_workspace_no_further_privilege(team, nest):
    """With `--long`, all of test_isolation.py runs under it."""
    isolation.test_its_root_cannot_change_its_link_or_send_raw_packets(nest)
    status = "grep -E '^(Cap|Seccomp:)' /proc/self/status; cat /proc/interrupts; ls /dev/.hidden /sys/fs/xfs; true"
    assert (
        nest.run(status, root=True).stdout.replace("/dev/.hidden:\n\n", "") == team.home.run(status, root=True).stdout
    )
    for setting in ("net/ipv4/ip_forward", "user/max_user_namespaces"):
        assert nest.run(f"echo 1 >/proc/sys/{setting}", root=True, check=False).returncode
    on_its_network = "docker run --rm --privileged --network host base python3 -c 'import socket; socket.socket(17, 3)'"
    assert "not permitted" in nest.run(on_its_network, check=False).stderr
    secrets = "grep -rlsa 'LAB[S]ECRET' /run /etc ~/.local/share/containers/storage/*-containers /proc/*/environ"
    assert nest.run(secrets, check=False).stdout == ""


def test_with_sudo_in_front_the_containers_are_still_the_users(nest):
    assert nest.run("mkdir /run/user/0; timeout 5 docker images -q base; rmdir /run/user/0", root=True).stdout == (
        nest.run("docker images -q base").stdout
    )
    as_only_user = "chown root /run/user/*; timeout 5 docker ps; chown dev /run/user/*"
    assert "other than root" in nest.run(as_only_user, root=True).stderr


def test_the_strict_profile_ends_containers_at_once(team, nest):
    nest.run("echo kept >file; docker run -d base sleep 4321")
    assert team.lab.run("pgrep -fx 'sleep 4321'").stdout
    team.cli(f"policy set profile strict --member {DEV}")
    try:
        assert team.lab.run("pgrep -fx 'sleep 4321'", check=False).stdout == ""
        assert "Docker is off" in nest.run("cat file; docker ps", check=False).stderr
        assert nest.run("cat file; ls /dev/net", check=False).stdout == "kept\n"
    finally:
        team.cli(f"policy unset profile --member {DEV}")


def test_privileged_is_an_operators_choice_and_is_recorded_marked_and_taken_back(lab, org):
    admin = Person.invited(org, "admin@docker.test", "admin")
    refused = admin.call("PUT", "orgs/-/policy/settings/docker", {"value": "privileged", "accept_risk": True})
    assert (refused.status, "only an operator" in refused.json["error"]) == (403, True)
    assert "--accept-risk" in org.cli("policy set docker privileged", check=False).stderr
    org.cli("policy set docker privileged --accept-risk")
    workspace = org.workspace()
    assert org.event("workspace.create")["docker"] == "privileged"
    org.event("workspace.privileged", workspace=workspace.name)
    pages = [f"{CONSOLE}/orgs/{org.name}/workspaces{page}" for page in ("", f"/{workspace.name}")]
    assert all(b">privileged<" in admin.get(page).body for page in pages)
    assert b"Not promised" in admin.get(f"{CONSOLE}/orgs/{org.name}/boundary").body
    whole = "ip link add spare type bridge && docker info --format '{{.Host.Security.Rootless}}'"
    assert workspace.run(whole, root=True).stdout == "false\n"
    raised = workspace.run("cd /sys/fs/cgroup; cd pids; echo max >pids.max", root=True, check=False)
    assert "Permission denied" in raised.stderr

    admin.api("PUT", "orgs/-/policy/settings/docker", {"value": "rootless"})
    isolation.test_its_root_cannot_change_its_link_or_send_raw_packets(workspace)
    assert not any(b">privileged<" in admin.get(page).body for page in pages)


@pytest.mark.long
def test_privileged_builds_composes_and_limits_containers(team):
    team.cli("policy set docker privileged --accept-risk")
    workspace = team.workspace(owner=DEV)
    workspace.run(BASE_IMAGE)
    builds_runs_and_composes(team, workspace)
    hog = "docker run --rm --memory 50m --memory-swap 50m base python3 -c 'b\"x\" * (%d << 20)'"
    assert [workspace.run(hog % size, check=False).returncode for size in (10, 200)] == [0, 137]
    workspace.run("docker pause $(docker run -d base sleep 99)")
    team.cli(f"ws stop {workspace.name}")
