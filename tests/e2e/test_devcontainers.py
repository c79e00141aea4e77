"""`ws create --repo` with a dev container, and templates and dotfiles."""

import json

import pytest

from tests.e2e.git_driving import DEV
from tests.e2e.image_driving import blobs, busybox, commit, oci_archive, sh
from tests.e2e.web_driving import Person

CONFIG = """\ufeff{
  // A comment, and "a quote.
  "name": "app /* not a comment */",
  "build": {"dockerfile": "Dockerfile", "context": "..", "args": {"WORD": "${localEnv:WORD:fallback}",},},
  "remoteUser": "app",
  "containerEnv": {"GREETING": "hello ${localEnv:PATH}", "HTTPS_PROXY": "http://elsewhere"},
  "remoteEnv": {"PATH": "/opt/extra:${containerEnv:PATH}",
    "BOTH": "${containerEnv:GREETING}|${containerWorkspaceFolder}"},
  "forwardPorts": [3000, "db:5432"],
  "initializeCommand": "touch /root/ran-on-the-host",
  "onCreateCommand": "echo create $PWD $FROM_PROFILE >>~/order",
  "updateContentCommand": ["sh", "-c", "echo update $0 >>~/order", "$HOME"],
  "postCreateCommand": {"waits": "until [ -e ~/other ]; do sleep 0.1; done; echo post >>~/order",
    "other": "touch ~/other"},
  "postStartCommand": "echo start >>~/order",
  "postAttachCommand": "echo attach >>~/order",
  "privileged": true, "mounts": ["source=/,target=/host,type=bind"], "features": {"a": {}}, "postcreateCommand": "x",
  "customizations": {"vscode": {"settings": {"editor.tabSize": 3}}},
}
"""
DOCKERFILE = "FROM base\nARG WORD\nCOPY needs.txt /\nRUN echo $WORD $(cat /needs.txt) >/built\n"


@pytest.fixture(scope="module")
def base(team):
    label = json.dumps([{"onCreateCommand": "echo label >>~/order", "capAdd": ["SYS_PTRACE"]}])
    archive = oci_archive(blobs(busybox(team.lab), Labels={"devcontainer.metadata": label}))
    team.cli("image import base -", stdin=archive)


def repo_with(team, files, grant=""):
    repo = team.repo(grant, cloned=False)
    commit(team.hub, repo.full_name, files)
    return repo


def builds(team):
    return len(team.events("workspace.image.begin"))


def test_a_dev_container_is_honoured_and_built_once(team, base):
    repo = repo_with(team, {".devcontainer/devcontainer.json": CONFIG, "needs.txt": "one"})
    # Elsewhere the clone is mounted over this.
    hidden = f"RUN rm /workspaces\nCOPY needs.txt /workspaces/{repo.name}/\n"
    commit(team.hub, repo.full_name, {".devcontainer/Dockerfile": DOCKERFILE + hidden})
    log = team.cli(f"ws create first --repo {repo.full_name} --owner {DEV}").stderr
    clone = f"/home/app/{repo.name}"
    order = f"label\ncreate {clone} yes\nupdate $HOME\npost\nstart\nattach\n"
    assert sh(team, "first", "cat ~/order /built") == f"{order}fallback one\n"
    said = sh(team, "first", f'echo "$USER $BOTH $PATH $HTTPS_PROXY"; touch /workspaces/{repo.name}/.git/mine')
    assert said.startswith(f"app hello |{clone} /opt/extra:/usr/local/sbin:") and "elsewhere" not in said
    team.cli("credential set anthropic", stdin=b"sk-ant-LABSECRET-chat")
    sh(team, "first", "mkdir -p ~/second/.git")
    assert team.json("agent exec --ws first hello")["workspace"] == clone
    assert "tabSize" in sh(team, "first", "cat .local/share/code-server/Machine/settings.json; ! grep prefix .npmrc")
    assert [each["port"] for each in team.json("ws ports first")] == [3000]
    named = [
        *("initializeCommand", "privileged", "mounts", "features", "postcreateCommand", "${localEnv:PATH}"),
        *("capAdd in the image's label", "the variable HTTPS_PROXY", "the port db:5432"),
    ]
    assert team.event("workspace.setup", workspace="first")["not_honoured"] == named
    assert all(f"Not honoured: {key}, because" in log for key in named) and "did you mean postCreateCommand" in log
    assert team.lab.run("test -e /root/ran-on-the-host", check=False).returncode

    team.cli("ws stop first")
    team.cli("ws start first")
    assert team.cli("ws log first").stdout.endswith("Running postStartCommand\nRunning postAttachCommand\n")
    assert sh(team, "first", "cat ~/order") == f"{order}start\nattach\n"

    # What the Dockerfile does not read may change, and the owner may be another.
    before = builds(team)
    commit(team.hub, repo.full_name, {"other.txt": "unread"})
    assert "its image is used again" in team.cli(f"ws create second --repo {repo.full_name}").stderr
    assert builds(team) == before

    # One member's edit makes another image, and leaves the shared one as it was.
    sh(team, "first", f"echo edited >{repo.name}/needs.txt")
    team.cli("ws rebuild first --yes")
    assert sh(team, "first", f"cat /built {repo.name}/needs.txt") == "fallback edited\nedited\n"
    team.cli(f"ws create third --repo {repo.full_name}")
    assert (sh(team, "third", "cat /built"), builds(team)) == ("fallback one\n", before + 1)

    stranger = Person.invited(team, "stranger@team.test")
    assert [each["name"] for each in stranger.api("GET", "orgs/-/images")] == ["default", "base"]
    job = team.event("workspace.setup", workspace="first")["job"]
    assert stranger.call("GET", f"orgs/-/jobs/{job}").status == 403
    for name in ("first", "second", "third"):
        team.cli(f"ws rm {name} --yes")


def test_a_failed_step_leaves_a_log_and_a_workspace_that_opens_and_can_be_mended(team, base):
    config = {
        "build": {"dockerfile": "Dockerfile"},
        "postCreateCommand": "exit 7",
        "postStartCommand": "touch ~/started",
    }
    files = {
        ".devcontainer/devcontainer.json": "{\n\n,nonsense",
        ".devcontainer/Dockerfile": "FROM base\nRUN echo $((6*7)); false",
    }
    repo = repo_with(team, files)

    def failure(command):
        done = team.cli(command, check=False)
        assert done.returncode == 1 and "It opens all the same" in done.stderr, done
        return team.cli("ws log broken").stdout

    assert "devcontainer.json, line 3: not valid JSON" in failure(f"ws create broken --repo {repo.full_name}")
    sh(team, "broken", f"cat >{repo.name}/.devcontainer/devcontainer.json", stdin=json.dumps(config).encode())
    assert "\n42\n" in failure("ws rebuild broken --yes")
    assert sh(team, "broken", f"id -un; echo FROM base >{repo.name}/.devcontainer/Dockerfile") == "dev\n"
    assert "postCreateCommand failed: it ended with status 7" in failure("ws rebuild broken --yes")
    assert sh(team, "broken", f"test ! -e started; stat -c %U {repo.name}/README.md") == "root\n"
    team.cli("ws rm broken --yes")


def test_a_template_and_dotfiles_furnish_a_new_workspace(team, base):
    repo = repo_with(team, {"file": "content"})
    dotfiles = repo_with(team, {".aliases": "mine", ".config/tool": "set"})
    member = Person.invited(team, "fond@team.test")
    member.api("PUT", "orgs/-/dotfiles", {"repo": dotfiles.full_name})
    admin = Person.invited(team, "boss@team.test", "admin")
    assert admin.call("PUT", "orgs/-/dotfiles?member=fond@team.test", {"repo": repo.full_name}).status == 403
    team.cli("size set little --cpus 1 --memory 256M --disk 1G")
    choices = f"--size little --repo {repo.full_name} --image base -e STAGE=test"
    team.cli(f"template set web {choices} --command 'cp file ~/copy-$STAGE'")
    assert "the template web uses base" in team.cli("image rm base", check=False).stderr

    created = member.api("POST", "orgs/-/workspaces", {"name": "furnished", "template": "web"})
    assert (created["setup"]["state"], created["size"]["name"]) == ("done", "little")
    assert (
        sh(team, "furnished", "cat copy-test .aliases .config/tool; echo $HOME; test -e .config/gh")
        == "contentmineset/root\n"
    )
    assert "did you mean web?" in team.cli("ws create x --template wbe", check=False).stderr
    team.cli("ws rm furnished --yes")
    team.cli("template rm web")
    assert team.json("template list") == []
