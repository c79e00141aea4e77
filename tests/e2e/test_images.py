"""Importing and building images, and working in them."""

import gzip
import json
import re
import tarfile

import pytest
from playwright.sync_api import expect

from tests.e2e.browsing import answer, press
from tests.e2e.chat_driving import bash, calls, write
from tests.e2e.client_driving import Laptop
from tests.e2e.driving import eventually
from tests.e2e.image_driving import blobs, busybox, docker_archive, entry, folder, link, oci_archive, sh
from tests.e2e.web_driving import CONSOLE, Person
from tests.lab import image_registry


def refusal(org, arguments, **options):
    done = org.cli(arguments, check=False, **options)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done
    return done.stderr


def sealed(lab):
    return set(lab.run("ls /var/lib/appliance/pool/images", check=False).stdout.split())


@pytest.fixture(scope="module")
def small(crew):
    """The member's own import, through the front door."""
    env = ["PATH=/opt/tools:/bin", "FLAVOUR=a b"]
    archive = oci_archive(blobs(busybox(crew.org.lab), User="app", Env=env))
    return json.loads(
        crew.laptop.run("cat >small.tar; appliance image import small small.tar --json", stdin=archive).stdout
    )


def test_busybox_gives_a_working_shell_with_the_images_own_user_and_variables(crew, small):
    org, laptop = crew.org, crew.laptop
    created = laptop.json("ws create tiny --image small")
    assert (created["image"], small["user"]) == (small["digest"], "app")
    said = laptop.run("""echo 'echo "$(id) $PWD $PATH $FLAVOUR $FROM_PROFILE"' | appliance ws shell tiny""").stdout
    assert said == "uid=1234(app) gid=1234(app) groups=50(staff) /home/app /opt/tools:/bin:/.appliance/bin a b yes\n"
    assert sh(org, "tiny", "wget -qO- http://allowed.test/hello; echo $ANTHROPIC_BASE_URL").startswith("hello\nhttp")
    assert "not on the allowlist" in sh(org, "tiny", "! wget -qO- http://unlisted.test/; appliance why unlisted.test")
    copy = "mkdir -p up/in; echo kept >up/in/a; appliance ws cp up tiny:; appliance ws cp up/in/a tiny:up/in/a"
    assert laptop.run(f"{copy}; appliance ws cp up tiny:; appliance ws cp tiny:up down; cat down/in/a").stdout.endswith(
        "kept\n"
    )
    assert "/home/app" in sh(org, "tiny", "/.appliance/ssh/sftp-server </dev/null; readlink /workspaces")
    assert "needs an image with glibc" in sh(org, "tiny", "/.appliance/start-editor /tmp/s transfer 2>&1 || true")
    org.cli("credential set anthropic", stdin=b"sk-ant-LABSECRET-chat")
    made = calls(write("note"), ("search", {"pattern": "^text"}), bash("cat note; id -un"))
    tools = laptop.json(f"agent exec --ws tiny --auto --sandbox workspace-write '{made}'")["tools"]
    assert [each["output"] for each in tools] == ["Created note", "note:1:text", "text\napp"]
    assert "has no git" in laptop.run("appliance image log small").stdout
    admin = Person.signed_in(org.lab, crew.admin)
    assert admin.call("POST", "orgs/-/workspaces/box/update", {"image": "small"}).status == 403
    assert "already" in laptop.run("appliance ws update tiny --yes").stdout
    laptop.run("appliance ws rm tiny --yes")


def test_an_image_belongs_to_its_organisation_and_only_its_maker_or_an_admin_changes_it(lab, crew, small):
    colleague = Person.invited(crew.org, f"colleague@{crew.org.name}.test")
    assert "small" in [each["name"] for each in colleague.api("GET", "orgs/-/images")]
    replacement = {"name": "small", "dockerfile": "FROM scratch"}
    assert colleague.call("POST", "orgs/-/images/builds", replacement).status == 403
    assert colleague.call("DELETE", "orgs/-/images/small").status == 403
    assert colleague.api("GET", "orgs/-/jobs") == []
    assert [each["name"] for each in json.loads(lab.run("appliance image list --org globex --json").stdout)] == [
        "default"
    ]
    for wanted in ("small", small["digest"][:32]):
        assert "has no image" in lab.run(f"appliance ws create x --org globex --image {wanted}", check=False).stderr
    # A bare name is a public image's, unless an admin or the builder's own member gave it.
    job = colleague.api("POST", "orgs/-/images/builds", {"name": "theirs", "dockerfile": "FROM small"})
    problem = eventually(lambda: colleague.api("GET", f"orgs/-/jobs/{job['id']}")["problem"], 60)
    assert "library/small" in problem or "//small" in problem
    assert "appliance egress allow HOST" in problem


def test_the_host_follows_nothing_in_a_hostile_archive(lab, org):
    lab.run("mkdir -p /root/bait && echo untouched >/root/bait/file")
    before = sealed(lab)
    hostile = [
        *(folder("etc"), link("etc/hosts", "/root/bait/file"), link("etc/gitconfig", "/etc/elsewhere")),
        *(link("proc", "/root/bait"), link(".appliance", "/root/bait"), link("run", "../../../../root/bait")),
        *(folder("root"), link("root/out", "/root/bait"), entry("root/pipe", type=tarfile.FIFOTYPE)),
        entry("disk", type=tarfile.BLKTYPE, devmajor=7, devminor=0, mode=0o666),
        entry("setuid", b"#!/bin/sh", mode=0o4755),
        *(entry("gone", b"x"), entry("../../../../../root/bait/escaped", b"x")),
    ]
    archive = gzip.compress(docker_archive(blobs(hostile, [entry(".wh.gone")])))
    made = json.loads(org.cli("image import odd - --json", stdin=archive).stdout)
    org.json("ws create odd --image odd")
    # It has no shell of its own, and no user.
    script = "echo $(id -un) $HOME $(ls -A ~/out/); test ! -b /disk; test ! -e /gone; stat -c '%u %a' /setuid"
    assert sh(org, "odd", script) == "root /root escaped\n0 4755\n"
    root = f"/run/appliance/images/{made['digest']}"
    assert lab.run(f"cat /root/bait/*; find {root}/home -uid 0 -o -type b -o -type c").stdout == "untouched\n"
    assert lab.run(f"stat -c %a /run/appliance/images; findmnt -no OPTIONS {root}").stdout.startswith("700\nro,nodev")

    org.cli("policy set profile strict")
    assert "odd is root" in refusal(org, "ws create other --image odd")
    assert "user is root" in lab.run(f"appliance ws exec odd --org {org.name} -- id", check=False).stderr
    org.cli("policy set profile guarded")

    assert "stay until" in org.cli("image rm odd").stdout
    assert "has no image named odd" in refusal(org, "ws update odd --yes")
    org.cli("ws stop odd")
    org.cli("ws start odd")
    assert sh(org, "odd", "echo works") == "works\n"
    # A snapshot keeps it too.
    org.cli("ws update odd --image default --yes")
    org.cli(f"image rm {made['digest'][:12]}")
    assert sealed(lab) - before == {f"{made['digest']}.img", f"{made['digest']}.json"}
    org.cli("ws snapshot odd before-update-1 --rm")
    assert "stay until" not in org.cli(f"image rm {made['digest'][:12]}", check=False).stdout
    eventually(lambda: sealed(lab) <= before)


def test_a_bad_archive_is_refused_with_its_cause_and_leaves_nothing(lab, org):
    before = sealed(lab)
    assert "not a whole tar archive" in refusal(org, "image import bad -", stdin=b"text" * 1000)
    assert "there is no file" in refusal(org, "image import bad missing.tar")
    org.cli("policy set quota.images_gb 0.001")
    said = refusal(org, "image import bad -", stdin=oci_archive(blobs(busybox(lab))))
    assert "no room for the image" in said and "quota.images_gb" in said
    eventually(lambda: sealed(lab) <= before, 20)
    assert org.json("ws list") == []
    assert [each["outcome"] for each in org.events("workspace.image.end")] == ["error", "error"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("layer", "config", "cause"),
    [
        ([entry("file")], {"architecture": "s390x"}, "the image is for s390x"),
        ([entry("file")], {"User": "999999"}, "cannot be made fit"),
        (
            [link("etc", "/root/bait"), folder("root"), folder("root/bait")],
            {},
            "/etc is missing from the image, or is a link",
        ),
    ],
)
def test_an_image_that_cannot_be_used_says_why(org, layer, config, cause):
    assert cause in refusal(org, "image import bad -", stdin=oci_archive(blobs(layer, **config)))


@pytest.mark.long
def test_a_build_that_writes_without_end_fills_only_its_builder(lab, org):
    neighbour = org.workspace()
    org.cli("image import seed -", stdin=oci_archive(blobs(busybox(lab))))
    lab.put("/root/endless/Dockerfile", "FROM seed\nRUN cat /dev/zero >/zeros\n")
    assert "No space left" in refusal(org, "image build endless /root/endless", timeout=500)
    assert org.events("workspace.pause") == [] and neighbour.run("echo fine | tee file").stdout == "fine\n"


def test_a_pull_obeys_the_egress_policy_and_keeps_no_password(lab, org, tmp_path):
    pull = f"image import pulled {image_registry.ADDRESS}/team/small --username {image_registry.USER} --user dev --json"
    password = image_registry.PASSWORD.encode()
    with image_registry.serving(lab, tmp_path, {"team/small": blobs(busybox(lab))}):
        assert image_registry.NAME in refusal(org, pull, stdin=password)
        assert org.events("egress.open") == []
        org.cli(f"egress allow {image_registry.ADDRESS}")
        made = json.loads(org.cli(pull, stdin=password).stdout)
    assert made["user"] == "dev"
    builder = org.event("workspace.image.end", image=made["digest"])["workspace"]
    assert org.event("egress.open", host=image_registry.NAME)["workspace"] == builder
    places = f"/run/appliance/images/{made['digest']} /var/lib/appliance/control /var/lib/appliance/audit/{org.id}"
    assert (
        lab.run(f"grep -rlF -e {image_registry.PASSWORD} -e cHVsbGVyOkxBQlNFQ1JFVC1y {places}", check=False).stdout
        == ""
    )


DOCKERFILE = """\
ARG BASE=none
# An image from elsewhere knows nothing of the mirrors, the CA or the broker.
FROM default AS tools
RUN rm /etc/pip.conf /etc/gitconfig /etc/ssl/certs/ca-certificates.crt \\
 && pip install --target /out six && git clone -q https://github.com/opensource/lib /out/lib
RUN ! GIT_TERMINAL_PROMPT=0 git clone -q https://github.com/acme/app && ! curl -sf https://unlisted.test/hello
RUN ! ip link add name x type bridge && ! cat /run/appliance/codex.toml
FROM ${BASE}
COPY --from=tools /out /out
COPY --link --chown=1234 . /context/
ENV ADDED=yes
"""


def test_a_dockerfile_builds_unprivileged_behind_the_policy_with_no_grant(lab, small):
    laptop = Laptop(lab).login("dev@acme.test")
    laptop.run(
        "cat >small.tar; appliance image import base small.tar", stdin=oci_archive(blobs(busybox(lab), User="app"))
    )
    files = "mkdir -p app/private; cd app; touch kept private/key; echo private/ >.dockerignore; cat >Dockerfile"
    try:
        windows = "\ufeff" + DOCKERFILE.replace("\n", "\r\n")
        done = laptop.run(
            f"{files}; appliance image build built --build-arg BASE=base", stdin=windows.encode(), timeout=300
        )
        assert "Successfully installed six" in done.stderr
        laptop.run("appliance ws create built --image built")
        script = "ls /context /out/six.py /out/lib/.git/HEAD; env | grep -E 'ADDED|XDG_CONFIG|PARAMETERS'; id -un"
        said = laptop.run(f'appliance ws exec built -- sh -c "{script}"').stdout
        assert said.split() == [
            "/out/lib/.git/HEAD",
            "/out/six.py",
            "/context:",
            "Dockerfile",
            "kept",
            "ADDED=yes",
            "app",
        ]
        events = lab.run("appliance audit tail -n 2000 --json --org acme").stdout.splitlines()
        by_builders = [each for each in map(json.loads, events) if (each["workspace"] or "").startswith("build--")]
        seen = {(each["type"], each.get("host"), each["actor"]) for each in by_builders}
        assert {
            ("egress.refuse", "unlisted.test", "dev@acme.test"),
            ("workspace.image.end", None, "dev@acme.test"),
        } <= seen
    finally:
        laptop.run("appliance ws rm built --yes; appliance image rm built; appliance image rm base", check=False)


def test_a_build_ends_when_it_is_cancelled(crew, small):
    person = crew.browser
    job = person.api(
        "POST", "orgs/-/images/builds", {"name": "slow", "dockerfile": "FROM small\nRUN echo $((6*7)); sleep 600"}
    )
    eventually(lambda: "\n42\n" in person.api("GET", f"orgs/-/jobs/{job['id']}")["log"], 60)
    person.api("POST", f"orgs/-/jobs/{job['id']}/cancel")
    assert "cancelled by" in eventually(lambda: person.api("GET", f"orgs/-/jobs/{job['id']}")["problem"], 30)
    assert not [each for each in crew.org.json("ws list") if each["name"].startswith("build--")]


@pytest.mark.long
def test_the_console_uploads_an_image_shows_its_log_and_creates_from_it(lab, crew, browser, tmp_path):
    (tmp_path / "up.tar").write_bytes(oci_archive(blobs(busybox(lab))))
    page = browser.window(crew.browser)
    page.goto(f"{CONSOLE}/orgs/{crew.org.name}/images")
    press(page, "Upload")
    page.get_by_label(re.compile("^Archive")).set_input_files(tmp_path / "up.tar")
    answer(page, "Upload", {"Name": "uploaded"})
    expect(page.get_by_role("log")).to_contain_text("its user is root", timeout=60_000)
    page.goto(f"{CONSOLE}/orgs/{crew.org.name}/workspaces")
    press(page, "New workspace")
    page.get_by_role("dialog").get_by_label(re.compile("^Image")).select_option("uploaded")
    answer(page, "Create", {"Name": "clicked"})
    page.wait_for_url("**/workspaces/clicked")
    assert sh(crew.org, "clicked", "id -un") == "root\n"
    crew.org.cli("ws rm clicked --yes")
