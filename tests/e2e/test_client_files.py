"""`ws cp`, and the routes that it shares with the console."""

import io
import signal
import tarfile
from datetime import datetime
from hashlib import sha256

import pytest

from tests.e2e.client_driving import Laptop
from tests.e2e.driving import eventually
from tests.e2e.web_driving import CONSOLE, Person, secured

FILES = f"{CONSOLE}/v1/orgs/-/workspaces/box/files"
TREE = r"""
mkdir -p tree/{empty,'a b'/deep}; echo one >tree/one; : >'tree/a b/-$(x);*'; install /dev/null tree/run
ln -s ../../one 'tree/a b/deep/link'; ln tree/one tree/hard
echo é >tree/$'new\nline\xff'; echo long >tree/$(printf %0200d 0)
"""
LISTING = "find . -printf '%p %y %m %l\\0' | LC_ALL=C sort -z | sha256sum; find . -type f -exec cat {} + | wc -c"


def drafts(crew):
    return crew.box.run("find ~ -name '.appliance-upload*'").stdout


def test_a_file_goes_in_and_out_and_is_recorded_with_its_hash(crew):
    laptop = crew.laptop
    digest = laptop.run("head -c 3000000 /dev/urandom >data; chmod 750 data; sha256sum data").stdout.split()[0]
    laptop.run("appliance ws cp data box: && mkdir back && appliance ws cp box:data back && cmp data back/data")
    assert crew.box.run("stat -c '%U %a' data").stdout + laptop.run("stat -c %a back/data").stdout == "dev 750\n750\n"
    for direction in ("upload", "download"):
        file = crew.org.event("workspace.transfer.file", direction=direction, path="/home/dev/data")
        assert (file["size"], file["sha256"], file["actor"]) == (3000000, digest, crew.owner)
        steps = [event["type"] for event in crew.org.events("workspace.transfer", transfer=file["transfer"])]
        assert steps == [f"workspace.transfer.{step}" for step in ("begin", "file", "end")]


def test_a_folder_makes_the_round_trip_and_merges(crew):
    laptop = crew.laptop
    laptop.run(f"{TREE}\nappliance ws cp -r tree box: && appliance ws cp box:tree again")
    listing = laptop.run(f"cd tree; {LISTING}").stdout
    assert crew.box.run(f"cd tree; {LISTING}").stdout == laptop.run(f"cd again; {LISTING}").stdout == listing
    event = crew.org.event("workspace.transfer.file", direction="download", path="/home/dev/tree/one")
    assert event["sha256"] == sha256(b"one\n").hexdigest()

    crew.box.run("echo theirs >tree/theirs; ln -s /etc/passwd tree/out; mkfifo tree/pipe")
    merged = laptop.run(
        "echo two >tree/one; echo mine >again/mine; appliance ws cp tree box:; appliance ws cp box:tree/. again"
    )
    assert merged.stderr.count("Skipped") == 2
    assert laptop.run("cd again; cat one mine theirs; test ! -L out").stdout.split() == ["two", "mine", "theirs"]


def test_a_merge_that_could_not_finish_changes_nothing(crew):
    crew.box.run("mkdir -p merged/shut; cd merged; echo old | tee a clash z; chmod 555 shut")
    crew.laptop.run("mkdir -p merged/{clash,shut}; cd merged; echo new | tee a z")
    assert "merged/clash is a folder on one side" in crew.laptop.refused("appliance ws cp merged box:")
    crew.laptop.run("rmdir merged/clash; touch merged/shut/more")
    assert "may not be written to" in crew.laptop.refused("appliance ws cp merged box:")
    assert crew.box.run("cat merged/{a,z}").stdout.split() == ["old", "old"]
    crew.laptop.run("rm merged/shut/more; appliance ws cp merged box:")
    assert crew.box.run("cat merged/{a,z}").stdout.split() == ["new", "new"]


def test_root_copies_too_and_only_as_the_workspaces_user(lab, crew):
    lab.run("echo host >/tmp/on-the-host")
    crew.box.run("ln -s /tmp/on-the-host lead; echo old >kept; chmod 600 kept")
    assert "there is no" in crew.org.cli("ws cp box:lead /tmp/got", check=False).stderr
    for target in ("lead", "kept"):
        crew.org.cli(f"ws cp /etc/hostname box:{target}")
    assert lab.run("cat /tmp/on-the-host").stdout == "host\n"
    assert crew.box.run("stat -c %a kept; cat kept /tmp/on-the-host").stdout.split() == ["600", "lab-host", "lab-host"]
    assert "may not write" in crew.org.cli("ws cp /etc/hostname box:/etc/passwd", check=False).stderr


def test_a_folder_that_cannot_all_be_read_is_no_download(crew):
    crew.box.run("mkdir locked; echo a >locked/open; echo b >locked/shut; chmod 0 locked/shut")
    assert "shut: Cannot open" in crew.laptop.refused("appliance ws cp box:locked .")
    assert crew.laptop.run("ls -A | grep -c -e locked -e appliance || true").stdout == "0\n"


def test_a_browser_gets_an_inert_attachment_and_others_get_nothing(lab, crew):
    assert crew.browser.request("PUT", f"{FILES}?path=page.html", b"<script>1</script>").json["size"] == 18
    got = crew.browser.get(f"{FILES}?path=~/page.html")
    assert (got.body, got.headers["content-type"]) == (b"<script>1</script>", "application/octet-stream")
    assert got.headers["content-disposition"] == "attachment; filename*=UTF-8''page.html"
    crew.browser.request("PUT", f"{FILES}?path=empty", b"")
    assert crew.browser.get(f"{FILES}?path=empty")[::2] == (200, b"")
    assert crew.org.event("workspace.transfer.end", direction="download", path="/home/dev/empty")["outcome"] == "ok"
    others = (Person(lab), Person.signed_in(lab, crew.admin))
    assert [person.get(f"{FILES}?path=page.html").status for person in others] == [401, 403]


def test_an_archive_cannot_name_what_is_outside_its_folder(crew):
    def upload(name):
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
            archive.addfile(tarfile.TarInfo(name))
        return crew.browser.request("PUT", f"{FILES}?path=unpacked&kind=folder", packed.getvalue()).status

    assert [upload("../escaped"), upload("in/side")] == [422, 200]
    crew.box.run("test -f unpacked/in/side -a ! -e escaped")


def test_a_workspace_cannot_swell_the_record_with_the_paths_that_it_names(crew):
    def download(length):
        statement = f"b'folder 0 755 /' + b'a' * {length} + bytes(1)"
        fake = f"#!/usr/bin/python3\nimport os\nos.write(1, {statement})\nos.system('tar -c -C few .')\n"
        crew.box.run("mkdir -p few .local/bin; touch few/a; install /dev/stdin .local/bin/sh", stdin=fake.encode())
        try:
            return crew.browser.get(f"{FILES}?path=few").status
        finally:
            crew.box.run("rm .local/bin/sh")

    assert [download(4000), download(50_000)] == [200, 409]


def stalled(crew, person):
    """An upload over a good file whose client sends no more, and a download whose client reads no more."""
    crew.box.run("echo good >precious; truncate -s 1G huge")
    download = person.begin("GET", f"{FILES}?path=huge")
    upload, headers = secured(crew.org.lab), person.headers_for(CONSOLE, True) | {"Host": "appliance.test"}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items()) + "Content-Length: 9000000\r\n\r\n"
    upload.sendall(f"PUT {FILES.removeprefix(CONSOLE)}?path=precious HTTP/1.1\r\n{head}".encode() + b"x" * 3_000_000)
    eventually(lambda: crew.box.run("find ~ -name draft -size +1M").stdout)
    return upload, download


@pytest.mark.parametrize("cause", ["rule", "revocation", "client"])
def test_a_stalled_transfer_is_cut_recorded_and_harms_nothing(lab, crew, cause):
    person, before = Person.signed_in(lab, crew.owner), len(crew.org.events("workspace.transfer.end"))
    upload, download = stalled(crew, person)
    with upload, download:
        if cause == "rule":
            crew.org.cli("policy set file_transfer false")
            changed = crew.org.event("policy.set")
            assert "file transfer is off" in crew.org.cli("ws cp box:precious /tmp", check=False).stderr
        elif cause == "revocation":
            crew.browser.api("DELETE", f"sessions/{person.api('GET', 'me')['session']}")
            changed = crew.org.event("identity.signout")
        else:
            upload.close()
            download.close()
        ends = eventually(lambda: len(found := crew.org.events("workspace.transfer.end")[before:]) == 2 and found)
        crew.org.cli("policy unset file_transfer")
    for end in ends:
        assert end["outcome"] == "error"
        assert cause == "client" or seconds_between(changed, end) < 2
        part = crew.org.event("workspace.transfer.file", transfer=end["transfer"], outcome="error")
        assert part["sha256"] == sha256((b"x" if end["direction"] == "upload" else b"\0") * part["size"]).hexdigest()
    eventually(lambda: not drafts(crew))
    assert crew.box.run("cat precious").stdout == "good\n"


def seconds_between(first, second):
    return (datetime.fromisoformat(second["time"]) - datetime.fromisoformat(first["time"])).total_seconds()


def test_a_cut_download_leaves_the_good_file_here(lab, crew):
    laptop = Laptop(lab).login(crew.owner)
    crew.box.run("truncate -s 8G endless")
    session = laptop.json("whoami")["session"]
    running = laptop.spawn("echo good >endless; exec appliance ws cp box:endless .")
    eventually(lambda: laptop.run("find . -name draft").stdout)
    running.send_signal(signal.SIGSTOP)
    crew.browser.api("DELETE", f"sessions/{session}")
    crew.org.event("workspace.transfer.end", path="/home/dev/endless")
    running.send_signal(signal.SIGCONT)
    assert (running.wait(20), b"was cut" in running.stderr.read()) == (1, True)
    assert laptop.run("ls -A; cat endless").stdout.split() == [".config", "endless", "good"]


@pytest.mark.long
def test_a_gigabyte_passes_in_constant_memory(crew):
    crew.laptop.run(
        "head -c 1G /dev/urandom >big; ulimit -d 200000; appliance ws cp big box:; appliance ws cp box:big big2; "
        "cmp big big2; rm big big2; appliance ws exec box -- rm big"
    )
