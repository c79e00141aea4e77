"""Ordinary git through the broker, with the gate off."""

import json
import re
from base64 import b64decode, b64encode

import pytest

from tests.e2e.driving import daemon_pid, eventually, fresh_name, supervise
from tests.e2e.git_driving import DEV
from tests.lab import clients
from tests.lab.commands import CommandFailed

LABELS = "refs/notes/appliance"


@pytest.fixture(scope="module", params=["Debian's", "current"])
def select(request, team):
    return "" if request.param == "Debian's" else clients.current_clients(team.lab, team.home.command)


def test_all_that_git_does(team, select):
    repo = team.repo("--rewrite", cloned=False)
    repo.select = select
    said = repo.run(f"""
        GIT_TRACE_PACKET=/tmp/trace git clone -q git@github.com:{repo.full_name}.git .
        grep -q 'version 2' /tmp/trace
        git config remote.origin.url
        change a; git tag -a v1 -m one; git branch gone; git branch topic
        head -c 3000000 /dev/urandom > large; change b
        git push --atomic origin main topic gone v1
        git push
        git commit -q --amend -m again; git tag -f v1
        git push --force origin main v1 :gone
        git submodule -q add ssh://git@github.com/opensource/lib; change c; git push -q

        git clone -q --depth 1 --recurse-submodules {repo.url} shallow
        test -e shallow/lib/pyproject.toml -o -e shallow/lib/setup.py
        (cd shallow; change d; git push -q)
        git clone -q --filter=blob:none {repo.url} partial
        (cd partial; git show v1:b >/dev/null; change e; git push -q; git rev-parse HEAD)
    """)
    assert said.startswith(f"git@github.com:{repo.full_name}.git\n")
    assert "Everything up-to-date" in said
    refs = repo.refs()
    assert refs.keys() == {"refs/heads/main", "refs/heads/topic", "refs/tags/v1", LABELS}
    assert refs["refs/heads/main"] == said.split()[-1]
    assert repo.upstream("log", "-1", "--format=%an <%ae>") == f'Zoë "Z" O\\Dev <{DEV}>'
    repo.upstream("fsck", "--full")


def test_lfs_goes_both_ways_and_shows_no_address_of_upstreams(team, select):
    repo = team.repo()
    repo.select = select
    said = repo.run(f"""
        export GIT_CURL_VERBOSE=1 GIT_TRACE=1
        git lfs track '*.bin'; echo {repo.name} > data.bin; change a; git push
        git clone {repo.url} again; cmp again/data.bin data.bin
    """)
    assert team.hub.has_lfs_object(repo.full_name, f"{repo.name}\n".encode())
    assert "objects/batch" in said
    assert "LABSECRET" not in said
    assert "lfs.github.com" not in said
    assert team.event("git.lfs", repository=f"github.com/{repo.full_name}")["bytes"] == len(repo.name) + 1


def test_a_workspace_is_created_with_its_clone_or_not_at_all(team):
    repo, other = team.repo(cloned=False), team.repo(grant=None)
    name = fresh_name("ws")
    failed = team.cli(f"ws create {name} --repo {other.url}", check=False)
    assert f"appliance repo grant {other.full_name}" in failed.stderr
    team.cli(f"ws create {name} --repo {repo.url}")
    listed = team.lab.run(f"appliance ws exec {name} -- git -C {repo.name} ls-files")
    assert listed.stdout == "README.md\n"


def test_a_public_repository_is_fetched_with_no_credential_and_takes_no_push(team):
    repo = team.repo(grant=None, private=False)
    before = len(team.lab.seen())
    repo.clone()
    repo.run("pip install -q git+https://github.com/opensource/lib; python3 -c 'import labdemo'")
    requests = [each for each in team.lab.seen()[before:] if each.get("host") == "github.com"]
    assert requests
    assert not any("authorization" in each["headers"] for each in requests)
    assert "is not granted to you" in repo.refused("change a; git push")


def test_nothing_is_pushed_beyond_a_grant_with_any_credential_in_any_mode(team):
    repo = team.repo("--read-only")
    assert "granted read-only" in repo.refused("change a; git push")
    assert "not public" in repo.refused("git clone https://github.com/globex/app other")
    assert team.cli("repo grant globex/app", check=False).stderr.startswith("Error: globex is not bound to")
    assert "is bound to globex" in team.cli("repo bind globex", check=False).stderr
    team.cli("policy set egress.mode observe")
    team.cli(f"repo grant {repo.full_name} --member {DEV}")
    repo.run("git push -q; change b")
    stolen = team.hub.tokens(team.owner)[-1]["token"]
    team.cli(f"repo revoke {repo.full_name} --member {DEV}")
    for push in (
        f"git push https://x-access-token:{stolen}@github.com/{repo.full_name}",
        f"git push http://x-access-token:{stolen}@github.com/{repo.full_name}",
        f"GIT_CONFIG_NOSYSTEM=1 git push https://x-access-token:{stolen}@github.com/{repo.full_name}",
        f"GIT_CONFIG_NOSYSTEM=1 no_proxy='*' git push https://x-access-token:{stolen}@github.com/{repo.full_name}",
        f"git -c http.extraHeader='Authorization: Basic {stolen}' push",
    ):
        repo.refused(push)
    team.cli("policy unset egress.mode")
    assert "read-only" in team.event("git.refuse", target=f"github.com/{repo.full_name}/info/refs")["reason"]


def test_a_members_grant_is_theirs_alone(team):
    repo = team.repo(f"--member {DEV}")
    repo.workspace = team.workspace()
    assert "is not granted to you" in repo.refused(f"git clone {repo.url} .")


def test_rewriting_workflows_and_labels_are_guarded_with_the_gate_off(team):
    repo = team.repo()
    repo.run("change a; git push -q")
    assert "--rewrite" in repo.refused("git push --force origin HEAD~:main")
    assert "only the broker writes" in repo.refused(f"git push --force origin HEAD:{LABELS} HEAD:other")
    assert "--workflows" in repo.refused("change .github/workflows/ci.yml; git push")
    team.cli(f"repo grant {repo.full_name} --rewrite --workflows")
    repo.run("git push -q; git push -q --force origin HEAD~2:main")
    assert "only the broker writes" in repo.refused(f"git push --force origin HEAD:{LABELS}")
    repo.run("change .github/workflows/ci.yml; git push -q")
    team.cli(f"repo grant {repo.full_name}")
    repo.run("git push -q origin HEAD~:refs/tags/older")
    asked = [each["permissions"] for each in team.hub.tokens(team.owner) if each["repositories"] == [repo.full_name]]
    assert [{name: level for name, level in each.items() if name != "metadata"} for each in asked] == [
        {"contents": "read"},
        {"contents": "write"},
        {"contents": "write", "workflows": "write"},
    ]


def test_a_mirror_push_leaves_the_labels_and_a_request_past_a_limit_is_refused_in_words(team):
    repo = team.repo()
    repo.run("change a; git push -q; git remote rm origin; git branch more")
    repo.run(f"git push -q --mirror {repo.url}")
    assert repo.refs().keys() == {"refs/heads/main", "refs/heads/more", LABELS}
    too_long = "refs/heads/" + "long/" * 300 + "name"
    assert "is not an update of a ref" in repo.refused(f"git push -q {repo.url} HEAD:refs/heads/a HEAD:{too_long}")


def test_a_token_is_renewed_early_and_replaced_if_it_ends_early(team):
    def minted():
        return len([each for each in team.hub.tokens(team.owner) if each["repositories"] == [repo.full_name]])

    repo = team.repo()
    team.hub.expire_tokens(team.owner)
    team.hub.set_token_lifetime(team.owner, 4)
    repo.run("git ls-remote")
    team.hub.set_token_lifetime(team.owner, 3600)
    assert minted() == 2
    before = len(team.lab.seen())
    repo.run("sleep 3; git ls-remote")
    assert minted() == 3
    first = next(each for each in team.lab.seen()[before:] if each["kind"] == "http")
    assert first["host"] == "api.github.com"


def test_upstreams_refusals_and_outages_reach_the_user(team):
    repo, hub = team.repo(), team.hub
    repo.run("change a")
    hub.refuse_refs(repo.full_name, "refs/heads/b")
    assert re.search(r"remote rejected.* -> b \(hook declined\)", repo.refused("git push origin HEAD:a HEAD:b"))
    hub.refuse_refs(repo.full_name, LABELS)
    assert "without which no push lands" in repo.refused("git push")
    hub.refuse_refs(repo.full_name)
    for matching, script in [
        ("", "git fetch"),
        ("POST", "git fetch"),
        ("", "git push"),
        ("POST .*receive", "git push"),
    ]:
        with hub.outage(team.owner, "503", matching):
            assert "github.com answered 503" in repo.refused(script)
    with hub.outage(team.owner, "cut"):
        repo.refused(f"git clone {repo.url} /tmp/cut")
    # The push lands, and only its report is lost.
    with hub.outage(team.owner, "cut", "receive"):
        repo.run("git push -q")
    assert repo.refs()["refs/heads/main"] == repo.head()
    hub.protect(repo.full_name, "main")
    assert "Not allowed to push to protected branch" in repo.refused("change b; git push")
    assert "pre-receive hook declined" in team.event("git.push.end", outcome="error")["reason"]


def test_every_push_is_labelled_and_the_label_cites_the_record(team):
    repo, lab = team.repo(), team.lab
    repo.run("change a; change b; git push -q; git push -q origin HEAD:copy; git push -q origin :copy")
    head = repo.head()
    first, copied, deleted = repo.label(head)
    assert (first["member"]["name"], first["organisation"]["id"], first["workspace"]["id"]) == (
        DEV,
        team.id,
        team.home.id,
    )
    assert (first["commits"][1:], first["models"], first["gate"]["verdict"]) == ([head], [], "off")
    assert (copied["commits"], deleted["refs"]) == ([], [{"name": "refs/heads/copy", "old": head, "new": None}])
    assert repo.label("main~") == [first]
    cited = team.event("git.push", push=first["push"], outcome="allow")
    assert (cited["seq"], cited["policy"]) == (first["record"]["seq"], first["policyVersion"])
    assert team.event("", seq=cited["seq"] + 1)["prev"] == first["record"]["leaf"]

    def verify(key):
        stranger = f"cd /tmp/{repo.name}.git; chown -R nobody .; unshare --net runuser -u nobody --"
        script = f"{stranger} appliance label verify main --key '{key}'"
        return lab.run(script, check=False)

    key = lab.run("appliance audit key").stdout.strip()
    assert f"{DEV}, of {team.name}" in verify(key).stdout
    assert (
        "no label signed by" in verify("example.com/foo+530d903a+AekyeRrm56hApGFkyQR4ZCbV54Id2LKaANYcrnKv3U2k").stderr
    )
    repo.run("git push -q origin HEAD~2:refs/heads/before")
    with pytest.raises(CommandFailed, match="did not come through the broker"):
        repo.label("before")
    envelope = json.loads(repo.upstream("notes", "--ref", LABELS, "show", "main~"))
    envelope["payload"] = b64encode(b64decode(envelope["payload"]).replace(b"dev@", b"ceo@")).decode()
    forge = "git -c user.name=x -c user.email=x notes --ref appliance add -f -F - main"
    lab.run(f"cd /tmp/{repo.name}.git; chown -R root .; {forge}", stdin=json.dumps(envelope))
    forged = verify(key)
    assert (forged.returncode, "has been changed" in forged.stderr) == (1, True)


def test_a_label_names_the_models_used_since_the_last_push(team):
    repo = team.repo()
    team.cli("credential set anthropic", stdin="sk-LABSECRET-1")
    ask = json.dumps({"model": "claude-haiku-4-5", "max_tokens": 9, "messages": [{"role": "user", "content": "ping"}]})
    repo.run(f"""
        curl -fsS -H "x-api-key: $ANTHROPIC_API_KEY" -d '{ask}' $ANTHROPIC_BASE_URL/v1/messages
        change a; git push -q; change b; git push -q
    """)
    assert [repo.label(each)[0]["models"] for each in ("main~", "main")] == [["anthropic/claude-haiku-4-5"], []]


def test_concurrent_pushes_all_land_with_their_labels(team):
    repo = team.repo()
    repo.run("change a; git push -q")
    # As another appliance would, unknown to this one.
    repo.upstream("notes", "--ref", LABELS, "add", "-m", "foreign", "main~")
    repo.run("""
        for n in 1 2 3 4 5 6; do git checkout -qb b$n main; change f$n; done
        for n in 1 2 3 4 5 6; do git push -q origin b$n & pushes="$pushes $!"; done
        for push in $pushes; do wait $push; done
    """)
    for number in range(1, 7):
        assert json.loads(repo.upstream("notes", "--ref", LABELS, "show", f"b{number}"))["signatures"]
    assert repo.upstream("notes", "--ref", LABELS, "show", "main~") == "foreign"


def test_an_empty_repository_takes_its_first_push_and_one_that_moved_on_a_later_one(team):
    repo = team.repo(empty=True)
    repo.run("git checkout -qb main; change a; git push -q origin main")
    repo.upstream("update-ref", "refs/heads/main", repo.upstream("commit-tree", "main^{tree}", "-p", "main", "-m", "x"))
    repo.run("git pull -q origin main; change b; git push -q origin main")
    assert repo.label("main")[0]["commits"] == [repo.head()]


def test_no_token_is_in_a_workspace_until_its_profile_mounts_one(team):
    repo = team.repo()
    repo.run("change a; git push -q")
    search = "sudo grep -rsl LAB[S]ECRET /run /home /tmp /etc /proc/*/environ || true"
    assert repo.run(search) == ""
    assert (
        team.lab.run("grep -rl 'ghs_4242' /var/log/appliance /var/lib/appliance/{git,audit,control} || true").stdout
        == ""
    )

    granted = {row["repository"] for row in team.json("repo list")}
    team.cli(f"repo grant {team.owner}/mistyped")
    team.hub.set_token_lifetime(team.owner, 3)
    team.cli("policy set profile open")
    mounted = "cat /run/appliance/github-token 2>/dev/null || true"
    first = eventually(lambda: repo.run(mounted))
    team.hub.set_token_lifetime(team.owner, 3600)
    second = eventually(lambda: (now := repo.run(mounted)) != first and now)

    def issued():
        return next(each for each in team.hub.tokens(team.owner) if each["token"] == second)

    assert (set(issued()["repositories"]), set(issued()["permissions"].values())) == (granted, {"read"})
    team.cli("policy unset profile")
    assert repo.run(search) == ""
    eventually(lambda: issued()["revoked"], 2)


def test_a_push_that_cannot_be_recorded_is_refused_and_the_broker_comes_back_from_a_kill(team):
    repo, lab = team.repo(), team.lab
    repo.run("""printf '#!/bin/sh\ntouch /tmp/ready; until [ -e /tmp/go ]; do sleep 0.05; done' > .git/hooks/pre-push
        chmod +x .git/hooks/pre-push; change a""")
    before, push = repo.refs(), repo.spawn("git push")
    repo.run("until [ -e /tmp/ready ]; do sleep 0.05; done")
    supervise(lab, "stop", "audit")
    try:
        lab.run(f"nsenter -t {team.home.init_pid} -U -m touch /tmp/go")
        assert b"cannot be recorded" in push.communicate(timeout=30)[0]
    finally:
        supervise(lab, "start", "audit")
    assert repo.refs() == before
    lab.run(f"kill -9 {daemon_pid(lab, 'git')}")
    repo.run("git push -q")


@pytest.mark.long
def test_a_gigabyte_is_pushed_through_the_gate_in_under_200_mb(team):
    repo, lab = team.repo(), team.lab
    repo.workspace = team.workspace()
    repo.clone()
    team.cli("policy set gate.enabled true")
    team.cli("policy set gate.max_file_mb none")
    repo.run(
        """
        git config core.compression 0; git config core.bigFileThreshold 1m
        add() { head -c $1 /dev/urandom > $2; git add $2; rm $2; }
        add 500M whole; for n in $(seq 105); do add 5M part$n; done; git commit -qm large
        """,
        timeout=300,
    )
    # All of the broker's processes together, each page counted once.
    watcher = lab.spawn("""
        while sleep 0.05; do
            for pid in $(pgrep -u appliance-git); do cat /proc/$pid/smaps_rollup; done 2>/dev/null |
                awk '/^Pss:/ {s += $2} END {print s}'
        done
    """)
    repo.run("git push -q", timeout=400)
    watcher.kill()
    peak = max(map(int, watcher.communicate()[0].split())) / 1024
    team.cli("policy unset gate.enabled")
    print(f"peak: {peak:.0f} MB")
    assert repo.refs()["refs/heads/main"] == repo.head()
    assert 50 < peak < 200
