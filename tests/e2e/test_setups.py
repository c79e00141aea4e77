"""What lasts of a set-up: through a failure, a restart, and a move to another image."""

import json

import pytest

from tests.e2e.driving import eventually, supervise
from tests.e2e.image_driving import blobs, busybox, commit, entry, folder, oci_archive, sh
from tests.e2e.web_driving import Person

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def base(team):
    layer = [*busybox(team.lab), folder("home/app/.config"), entry("home/app/.config/big", bytes(100 << 20))]
    team.cli("image import base - --user app", stdin=oci_archive(blobs(layer)))


def repo_with(team, files):
    repo = team.repo(cloned=False)
    commit(team.hub, repo.full_name, files)
    return repo


def test_a_broken_dev_container_costs_neither_the_chosen_image_nor_the_templates_command(team, base):
    repo = repo_with(team, {".devcontainer.json": "{nonsense"})
    team.cli(f"template set once --repo {repo.full_name} --image base --command 'echo ran >>~/runs'")
    assert "not valid JSON" in team.cli("ws create late --template once", check=False).stderr
    user = sh(team, "late", f"id -un; test ! -e runs; echo {{}} >{repo.name}/.devcontainer.json")
    for _ in range(2):
        team.cli("ws rebuild late --yes")
    assert (user, sh(team, "late", "cat runs")) == ("app\n", "ran\n")


def test_dotfiles_outlast_a_restart_and_they_and_start_commands_follow_the_home_folder(lab, team, base):
    config = {"image": "base", "postStartCommand": "pwd >~/started", "onCreateCommand": "test -e ~/go || sleep 600"}
    repo, dotfiles = repo_with(team, {".devcontainer.json": json.dumps(config)}), repo_with(team, {".mine": "kept\n"})
    Person.invited(team, "fond@team.test").api("PUT", "orgs/-/dotfiles", {"repo": dotfiles.full_name})
    created = team.json(f"ws create moving --repo {repo.full_name} --owner fond@team.test --no-wait")
    logged = f"grep -c 'Running onCreate' /var/lib/appliance/control/logs/{created['setup']['id']}.log"
    eventually(lambda: lab.run(logged, check=False).returncode == 0, 60)
    supervise(lab, "restart", "control")
    sh(team, "moving", "touch go")
    team.cli("ws rebuild moving --yes")
    assert sh(team, "moving", "cat .mine started") == f"kept\n/home/app/{repo.name}\n"
    team.cli("ws update moving --image default --yes")
    assert "Failed" not in team.cli("ws log moving").stdout.partition("Running postStartCommand")[2]
    assert sh(team, "moving", "cat .mine started") == f"kept\n/home/dev/{repo.name}\n"


def test_an_images_home_folder_is_copied_whole_or_not_at_all_and_through_no_link(lab, team, base):
    lab.run("install -d -m 777 /tmp/bait")
    team.cli("size set tight --cpus 1 --memory 256M --disk 1G")
    team.cli("ws create tight --size tight")
    sh(team, "tight", "fallocate -l $(($(df -m --output=avail . | tail -n 1) - 50))M filler")
    done = team.cli("ws update tight --image base --yes", check=False)
    assert done.returncode == 1 and "No space left" in done.stderr, done
    assert sh(team, "tight", "id -un; rm -r filler .config; ln -s /tmp/bait .config") == "dev\n"
    team.cli("ws update tight --image base --yes")
    assert (sh(team, "tight", "id -un"), lab.run("ls -A /tmp/bait").stdout) == ("app\n", "")


def test_a_build_is_not_shared_with_a_member_whose_rules_for_packages_differ(team, base):
    repo = repo_with(
        team, {".devcontainer.json": '{"dockerFile": "Dockerfile"}', "Dockerfile": "FROM scratch\nCOPY . /"}
    )
    Person.invited(team, "wary@team.test")
    team.cli("policy set packages.min_age 7d --member wary@team.test")
    logs = [
        team.cli(f"ws create rules{n} --repo {repo.full_name} {owner}").stderr
        for n, owner in enumerate(["", "", "--owner wary@team.test"])
    ]
    assert ["used again" in log for log in logs] == [False, True, False]


def test_a_restart_of_hostd_fails_a_build_and_leaves_no_builder(lab, team, base):
    person = Person.invited(team, "patient@team.test")
    build = {"name": "cut", "dockerfile": "FROM localhost/base\nRUN echo $((6*7)); sleep 8"}
    job = f"orgs/-/jobs/{person.api('POST', 'orgs/-/images/builds', build)['id']}"
    eventually(lambda: "\n42\n" in person.api("GET", job)["log"], 60)
    supervise(lab, "restart", "hostd")
    assert "hostd restarted" in eventually(lambda: person.api("GET", job)["problem"], 60)
    eventually(lambda: not [each for each in team.json("ws list") if each["name"].startswith("build--")], 30)
    team.cli("ws create after --image base")
