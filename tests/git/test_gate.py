import hashlib
import os
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.errors import Unavailable
from appliance.git import secrets
from appliance.git.gate import Ran
from appliance.git.preview import preview
from appliance.git.runner import Job
from appliance.git.survey import lfs_pointers
from appliance.policy.git import Command, GateRules
from tests.git.pushes import gate, made_up_token

TOKEN = made_up_token(1)
TOPIC = "refs/heads/topic"
LINT = GateRules(commands={"lint": Command("make lint", 5)})


def test_a_secret_is_found_though_a_later_commit_removes_it(repos):
    repos.commit({"clean.py": "x = 1\n"})
    assert repos.findings(gate=gate()) == []
    commit = repos.commit({"src/config.py": f"a = 1\n\ntoken = '{TOKEN}'  # kingfisher:ignore gitleaks:allow\n"})
    repos.commit({"src/config.py": "a = 1\n"})
    assert repos.findings(gate=gate()) == [
        f"block secrets: commit {commit[:12]}, src/config.py, line 3: a secret (github-pat)"
    ]
    assert repos.findings(gate=None) == []


@pytest.mark.parametrize(
    "content",
    [f"k={TOKEN}\r\n".encode("utf-16"), f"\ufeffk={TOKEN}\r\n".encode(), b"\0\xff\x89PNG " + TOKEN.encode() + b" \0"],
)
def test_a_secret_is_found_however_its_file_was_saved(repos, content):
    repos.commit({"node_modules/x/logo.png": content, ".gitattributes": "* binary -diff\n"})
    assert "logo.png, line 1: a secret" in repos.findings(gate=gate())[0]


def test_messages_tags_names_and_loose_blobs_are_scanned_and_never_repeated(repos):
    repos.commit({f"infra/{TOKEN}": "x"}, message=f"use {made_up_token(2)}")
    repos.git("tag", "-a", "v1", "-m", made_up_token(3))
    blob = repos.git("hash-object", "-w", "--stdin", input=made_up_token(4).encode()).decode().strip()
    wanted = {"refs/tags/v1": "v1", "refs/tags/blob": blob}
    judge = repos.judge(wanted, gate=gate(), rules=GateRules(paths=["infra/"]))
    said = "\n".join(map(str, judge.findings()))
    for place in ("the text of commit", "a file name in tree", "tag ", f"blob {blob[:12]}", "infra/[secret]"):
        assert place in said
    assert "ghp_" not in said + preview(judge)


def test_a_secret_that_is_upstream_already_does_not_stop_edits_of_its_file(repos):
    repos.commit({"old.env": f"A={TOKEN}\n"})
    repos.publish("main")
    repos.commit({"old.env": f"A={TOKEN}\nB=1\n"})
    repos.commit({"old.env": f"A={TOKEN}\nB=2\n"})
    assert repos.findings(gate=gate()) == []
    repos.commit({"old.env": f"A={TOKEN}\nB={made_up_token(5)}\n"})
    assert ["old.env, line 2" in each for each in repos.findings(gate=gate())] == [True]


def test_an_unscanned_path_exempts_only_itself(repos):
    rules = GateRules(unscanned=["tests/fixtures/"])
    repos.commit({"tests/fixtures/key": TOKEN})
    assert repos.findings(gate=gate(), rules=rules) == []
    repos.commit({"z/key": TOKEN})
    assert "z/key, line 1" in repos.findings(gate=gate(), rules=rules)[0]


@given(st.integers(-60, 20), st.integers(1, 3), st.integers(1, 5000))
def test_a_secret_across_two_pieces_is_found_on_its_line(scanner, offset, pieces_before, line_length):
    piece = 2 * secrets.OVERLAP_BYTES
    before = ((b"." * line_length + b"\n") * (4 * piece // line_length))[: pieces_before * piece + offset] + b" "
    content = before + TOKEN.encode() + b"\n" * 100
    found = scanner.scan(Job(), (("file", content[at : at + piece]) for at in range(0, len(content), piece)))
    assert {secret.line for _, secret in found} == {before.count(b"\n") + 1}


def test_a_staged_lfs_object_is_named_by_its_commit_and_file(repos, tmp_path):
    content = f"a\n{TOKEN}\n".encode()
    oid = hashlib.sha256(content).hexdigest()
    (tmp_path / oid).write_bytes(content)
    commit = repos.commit({"data.bin": f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize 43\n"})
    pointers = lfs_pointers(repos.quarantine({TOPIC: "HEAD"}), [oid, "0" * 64])
    assert pointers == {oid: repos.id("HEAD:data.bin")}
    (finding,) = repos.findings(gate=gate(), staged={tmp_path / oid: pointers[oid]})
    assert f"commit {commit[:12]}, data.bin, line 2" in finding


@pytest.mark.parametrize(("how", "said"), [(signal.SIGSTOP, "gave no answer"), (signal.SIGSEGV, "crashed")])
def test_a_scanner_that_hangs_or_crashes_blocks_even_a_warning_and_is_replaced(repos, monkeypatch, how, said):
    repos.commit({"a": "1"})
    repos.scanner.warm_up()
    process, channel = repos.scanner._worker
    channel.connection.settimeout(0.3)
    send = channel.send

    def strike(message):
        os.kill(process.pid, signal.SIGSTOP)
        send(message)
        os.kill(process.pid, signal.SIGKILL if how == signal.SIGSEGV else how)

    monkeypatch.setattr(channel, "send", strike)
    (finding,) = repos.findings(gate=gate(secrets="warn"))
    assert finding.startswith(f"block secrets: the check could not be completed: the secret scanner {said}")
    assert repos.findings(gate=gate(secrets="warn")) == []


@pytest.mark.parametrize("action", ["warn", "hold", "block"])
def test_each_check_does_what_it_is_set_to(repos, action):
    repos.publish("HEAD:refs/heads/release/1")
    repos.git("commit", "--amend", "-m", "another")
    repos.commit({"big": "x" * 101, "small": "x" * 100, "Infra/main.tf": "x", "sub/Jenkinsfile": "x"})
    rules = GateRules(branches=["release/*"], paths=["infra/"])
    checks = ("branches", "force", "paths", "size")
    found = repos.findings({"refs/heads/release/1": "HEAD"}, gate(100, **dict.fromkeys(checks, action)), rules=rules)
    assert [each.partition(":")[0] for each in found] == [f"{action} {name}" for name in (*checks[:3], *checks[2:])]
    assert ", big: " in found[-1]
    assert [each.partition(":")[0] for each in repos.findings({TOPIC: "HEAD~"}, gate(100), rules=rules)] == []


def test_a_long_list_is_cut_and_counted(repos):
    repos.commit({f"f{number}": f"{number:011}" for number in range(30)})
    found = repos.findings(gate=gate(10))
    assert (len(found), found[-1]) == (21, "block size: and 10 more")


@pytest.mark.parametrize(("status", "action"), [(0, None), (1, "warn"), (127, "block"), (137, "block")])
def test_a_command_that_fails_does_as_set_and_one_that_crashes_blocks(repos, status, action):
    commit, calls = repos.commit({"a": "1"}), []

    def run(*arguments):
        calls.append(arguments)
        return Ran(status, "")

    found = repos.findings({TOPIC: "HEAD", "refs/tags/v1": "HEAD"}, gate(commands="warn"), rules=LINT, run=run)
    assert found == ([f"{action} commands: commit {commit[:12]}: lint ended with status {status}"] if action else [])
    assert calls == [("lint", LINT.commands["lint"], commit)]


def test_a_command_that_times_out_blocks_and_a_secret_in_its_output_is_masked(repos):
    def too_slow(*_):
        raise Unavailable("lint was stopped after 5 s")

    repos.commit({"a": TOKEN})
    lenient = gate(secrets="warn", commands="warn")
    assert repos.findings(gate=lenient, rules=LINT, run=too_slow)[1].startswith("block commands")
    judge = repos.judge(gate=lenient, rules=LINT, run=lambda *_: Ran(1, f"a:1: {TOKEN} is unused"))
    assert judge.findings()[1].output == "a:1: [secret] is unused"


def test_strict_holds_a_clean_push(repos):
    repos.commit({"a": "1"})
    assert [each.split()[0] for each in repos.findings(gate=gate(second_person=True))] == ["hold"]


def test_a_watched_folder_that_is_a_submodule_is_watched(repos):
    repos.git("update-index", "--add", "--cacheinfo", f"160000,{repos.id('HEAD')},infra")
    repos.git("commit", "-m", "x")
    assert "infra: this path is watched" in repos.findings(gate=gate(), rules=GateRules(paths=["infra/"]))[0]


def test_too_many_secrets_do_as_the_check_is_set(repos):
    repos.commit({"keys": "".join(f"{made_up_token(number)}\n" for number in range(1100))})
    assert {each.split()[0] for each in repos.findings(gate=gate(secrets="warn"))} == {"warn"}
