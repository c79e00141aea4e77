"""gh, the App, and hosts other than github.com."""

import re

import pytest

from tests.e2e.driving import fresh_name
from tests.e2e.git_driving import DEV
from tests.lab import clients
from tests.lab.github import APP_ID, APP_KEY, GITEA_HOST, GITEA_TOKEN

ENTERPRISE = "ghe.lab.test"


@pytest.mark.parametrize("current", [False, True])
def test_gh_works_and_cannot_write_contents(team, current):
    repo, hub = team.repo(), team.hub
    repo.select = clients.current_clients(team.lab, team.home.command) if current else ""
    hub.add_release(repo.full_name, "v1", {"tool.bin": b"released"})
    repo.run("git checkout -qb topic; change a; git push -qu origin topic; gh pr create --title One --body Text")
    hub.add_check_run(repo.full_name, "topic", "build", "success")
    said = repo.run(f"""
        gh pr comment --body Said; gh pr edit --title Two; gh pr list; gh pr checks; gh pr diff
        gh issue create --title Three --body Text; gh issue close 2
        gh release download v1; cat tool.bin
        gh api user; gh api repos/{repo.full_name}; gh api repos/{repo.full_name}/contents/README.md
    """)
    for expected in ("Two\ttopic", "build\tpass", "+++ b/a", "released", DEV, "temp_clone_token", "download_url"):
        assert expected in said
    assert "LABSECRET" not in said
    assert hub.pulls(repo.full_name)[0]["body"].startswith(f"> Opened by `{DEV}`")
    assert "around the validation gate" in repo.refused("gh pr merge --merge")
    assert "only by `git push`" in repo.refused(
        f"gh api -X PUT repos/{repo.full_name}/contents/x -f message=m -f content=eA=="
    )
    for token in hub.tokens(team.owner):
        assert "pull_requests" not in token["permissions"] or token["permissions"]["contents"] == "read"
    created = team.event("git.api", operation="createPullRequest")
    assert created["repositories"] == [f"github.com/{repo.full_name}"]
    assert (created["actor"], team.event("git.api.end", call=created["call"])["status"]) == (DEV, 200)


def test_gh_covers_only_what_is_granted(team):
    repo, hidden, read_only = team.repo(), team.repo(grant=None), team.repo("--read-only", cloned=False)
    repo.run(f"gh issue list -R {read_only.full_name}; gh api repos/opensource/lib")
    for other in (hidden.full_name, "globex/app"):
        assert "is not granted to you" in repo.refused(f"gh api repos/{other}")
        assert "Could not resolve" in repo.refused(f"gh issue list -R {other}")
    for other in (hidden, read_only):
        issue = f'{{"input": {{"repositoryId": "{team.hub.node_id(other.full_name)}", "title": "x"}}}}'
        mutation = "mutation($input: CreateIssueInput!) { createIssue(input: $input) { issue { url } } }"
        repo.refused(f"""echo '{{"query": "{mutation}", "variables": {issue}}}' | gh api graphql --input -""")
        repo.refused(f"gh api repos/{other.full_name}/issues -f title=x")
        assert team.hub.issues(other.full_name) == []


def test_an_app_is_checked_and_a_bad_one_replaces_nothing(team):
    lab, repo, owner = team.lab, team.repo(cloned=False), fresh_name("owner")
    for options, why in [
        (f"--app-id 7 --key {APP_KEY}", "check the App's id"),
        (f"--app-id {APP_ID} --key <(openssl genrsa 2048)", "answered 401"),
        (f"--app-id {APP_ID} --key /etc/hostname", "not an App's private key"),
    ]:
        assert why in lab.run(f"appliance github connect {options}", check=False).stderr
    repo.clone()
    assert "not installed on" in team.cli(f"repo bind {owner}", check=False).stderr
    team.hub.install(owner, permissions={"contents": "read", "metadata": "read"})
    assert "lacks contents: write" in team.cli(f"repo bind {owner}", check=False).stderr
    assert re.search(rf"{owner} .* lacks contents", lab.run("appliance github status").stdout)
    search = f'grep -rlF -- "$(sed -n 3p {APP_KEY})" /var/lib/appliance/{{keys,git,control,audit}} /var/log/appliance'
    holders = lab.run(f"{search} | xargs stat -c '%U %a'")
    assert holders.stdout == "root 600\n"


def test_an_app_is_made_from_a_manifest_and_enterprise_server_works(team):
    lab, hub = team.lab, team.hub
    connecting = lab.spawn(f"appliance github connect --host {ENTERPRISE} --owner {team.owner}")
    page = lab.run(f"curl -sS {connecting.stderr.readline().split()[1].decode()}").stdout
    action, manifest = re.search(r'action="(.*?)".*value="(.*?)"', page).groups()
    assert "hook" not in manifest
    lab.run(f"curl -sSfL --data-urlencode manifest@- '{action}'", stdin=manifest.replace("&quot;", '"'))
    assert b"installed nowhere" in connecting.communicate(timeout=30)[0]

    repo = team.repo(grant=None)
    hub.install(team.owner, app=hub.apps()[-1]["id"])
    team.cli(f"repo bind {ENTERPRISE}/{team.owner}")
    team.cli(f"repo grant {ENTERPRISE}/{repo.full_name}")
    repo.run(f"""
        git clone -q git@{ENTERPRISE}:{repo.full_name} .; git checkout -qb topic; change a; git push -qu origin topic
        GH_HOST={ENTERPRISE} gh pr create --fill
    """)
    assert DEV in hub.pulls(repo.full_name)[0]["body"]
    assert "still bound" in lab.run(f"appliance github disconnect --host {ENTERPRISE}", check=False).stderr
    team.cli(f"repo unbind {ENTERPRISE}/{team.owner} --yes")
    lab.run(f"appliance github disconnect --host {ENTERPRISE}")


def test_a_token_based_host_works_and_is_then_reached_only_through_the_broker(team):
    repo, other = team.repo(grant=None), team.repo(grant=None)
    team.cli(f"egress allow {GITEA_HOST}")
    assert team.json(f"policy explain {GITEA_HOST}")["outcome"] == "allow"
    team.cli(f"repo bind {GITEA_HOST}/{team.owner} --token-stdin", stdin=f"\ufeff{GITEA_TOKEN}\r\n")
    team.cli(f"repo grant {GITEA_HOST}/{repo.full_name}")
    repo.run(f"git clone -q https://{GITEA_HOST}/{repo.full_name} .; git lfs track '*.bin'; change a.bin; git push -q")
    assert repo.label("main")[0]["repository"] == f"{GITEA_HOST}/{repo.full_name}"
    assert "is not granted" in repo.refused(f"git ls-remote https://{GITEA_HOST}/{other.full_name}")
    repo.refused(f"change b; git push {team.hub.direct_url(repo.full_name)}")
    assert "git broker" in team.json(f"policy explain {GITEA_HOST}")["reason"]
    team.cli(f"repo unbind {GITEA_HOST}/{team.owner} --yes")
    assert (team.json("credential list"), team.json(f"policy explain {GITEA_HOST}")["outcome"]) == ([], "allow")
