"""What is slow to show of images: real clients in them, and builds that meet each other or a crash."""

import base64
import io
import json
import zipfile

import pytest

from appliance.door.origins import EDITOR, Site
from tests.e2e import ssh_driving
from tests.e2e.driving import Workspace, eventually, supervise
from tests.e2e.git_driving import DEV
from tests.e2e.image_driving import blobs, busybox, commit, entry, oci_archive, sh
from tests.e2e.web_driving import CONSOLE, Person

pytestmark = pytest.mark.long

# As an image from elsewhere would be, but for git, Python and glibc.
PLAIN = """FROM default
RUN rm -r /etc/gitconfig /etc/pip.conf /etc/ssl/certs /etc/profile.d/appliance.sh /usr/share/doc /usr/lib/gcc \\
 && useradd -u 4321 -m -s /bin/bash coder && apt-get update -qq && apt-get install -qq hello
USER coder
ENV PATH=/opt/mine:$PATH
"""


def extension():
    package = {"name": "tiny", "publisher": "lab", "version": "1.0.0", "engines": {"vscode": "*"}}
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        archive.writestr("extension/package.json", json.dumps(package))
    return base64.b64encode(output.getvalue()).decode()


@pytest.fixture(scope="module")
def base(team):
    team.cli("image import base -", stdin=oci_archive(blobs(busybox(team.lab))))


def repo_with(team, config, dockerfile):
    repo = team.repo(cloned=False)
    config = json.dumps({"build": {"dockerfile": "Dockerfile"}} | config)
    commit(team.hub, repo.full_name, {".devcontainer.json": config, "Dockerfile": dockerfile})
    return repo


def test_ssh_sftp_and_a_terminal_work_in_an_image_of_one_file(lab):
    attached = ssh_driving.Attached(lab)
    org, laptop = attached.org, attached.laptop
    org.cli("image import bare - --user dev", stdin=oci_archive(blobs([entry("file")])))
    bare = Workspace(org, attached.owner.api("POST", "orgs/-/workspaces", {"name": "bare", "image": "bare"}))
    assert laptop.ssh(bare, "id -un; tty", "-tt").stdout.split() == ["dev", "/dev/pts/0"]
    copies = "mkdir -p up; echo sent >up/a; scp -r up bare.appliance:; scp -O bare.appliance:up/a b"
    assert laptop.run(f"{copies}; appliance ws cp bare:up down >&2; cat b down/a").stdout == "sent\nsent\n"
    attached.remove()


def test_git_pip_models_and_the_editor_work_in_a_built_image(team):
    customizations = {"vscode": {"extensions": ["./tiny.vsix", "lab.missing"]}}
    config = {"onCreateCommand": f"echo {extension()} | base64 -d >tiny.vsix", "customizations": customizations}
    repo, owner = repo_with(team, config, PLAIN), Person.invited(team, "coder@team.test")
    team.cli("credential set anthropic", stdin=b"sk-ant-LABSECRET-acme")
    log = team.cli(f"ws create full --repo {repo.full_name} --owner coder@team.test", timeout=500).stderr
    assert "Warning: not all of VS Code's extensions" in log
    call = '{"model": "claude-sonnet-4-5", "max_tokens": 9, "messages": [{"role": "user", "content": "ping"}]}'
    script = f"""
        bash -lc 'echo $USER $(echo $PATH | grep -o /opt/mine)'; hello; ls .local/share/code-server/extensions
        pip install -q six; cd {repo.name}; git commit -q --allow-empty -m pushed; git push -q
        curl -sS $ANTHROPIC_BASE_URL/v1/messages -H "x-api-key: $ANTHROPIC_API_KEY" --json '{call}'
    """
    said = sh(team, "full", script)
    assert said.startswith("coder /opt/mine\nHello, world!\n") and "lab.tiny" in said and "pong" in said
    assert repo.upstream("log", "-1", "--format=%s", "main") == "pushed"
    found = owner.api("GET", "orgs/-/workspaces/full")
    assert b"workbench" in owner.get(Site(found["id"], EDITOR).origin(CONSOLE)).body


def test_two_at_once_build_once_and_a_server_that_is_started_keeps_running(team, base):
    repo = repo_with(team, {"postStartCommand": "httpd -f -p 3000"}, "FROM base\nRUN sleep 3\n")
    before = len(team.events("workspace.image.begin"))
    for name in ("one", "two"):
        team.cli(f"ws create {name} --repo {repo.full_name} --no-wait")
    sh(team, "one", "echo meanwhile >notes; echo mine >>.profile")
    assert all("still running" in team.cli(f"ws log {name}").stdout for name in ("one", "two"))
    assert len(team.events("workspace.image.begin")) == before + 1
    assert sh(team, "one", "cat notes; tail -n 1 .profile") == "meanwhile\nmine\n"
    assert [each["listening"] for each in team.json("ws ports two")] == [True]


def test_under_the_strict_profile_a_dev_container_has_no_root(team, base):
    repo = repo_with(team, {"remoteUser": "root"}, "FROM base\nRUN chmod 4755 /bin/busybox\n")
    team.cli(f"policy set profile strict --member {DEV}")
    log = team.cli(f"ws create strict --repo {repo.full_name} --owner {DEV}").stderr
    assert "Not honoured: the user root" in log
    assert sh(team, "strict", "id -un; grep CapPrm /proc/self/status") == "dev\nCapPrm:\t0000000000000000\n"


def test_a_restart_of_control_fails_a_build_and_leaves_no_builder(lab, team, base):
    repo = repo_with(team, {}, "FROM base\nRUN sleep 600\n")
    team.cli(f"ws create cut --repo {repo.full_name} --no-wait")

    def builders():
        return [each for each in team.json("ws list") if each["name"].startswith("build--")]

    eventually(builders, 30)
    supervise(lab, "restart", "control")
    assert "Failed: control restarted" in team.cli("ws log cut").stdout
    eventually(lambda: not builders(), 30)
    assert sh(team, "cut", f"cat >{repo.name}/other.json; id -un", stdin=b'{"image": "base"}') == "dev\n"
    team.cli("ws rebuild cut --devcontainer other.json --yes")
    assert sh(team, "cut", "id -un") == "root\n"
