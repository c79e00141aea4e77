import struct

import pytest

from appliance.errors import ApplianceError, Invalid
from appliance.git import quarantine as module
from appliance.git import runner
from appliance.git.label import LABEL_REF
from appliance.git.protocol import ZERO, Update

MAIN = "refs/heads/main"


def land(repos, quarantine, labels):
    """Return the ids in the pack that would be forwarded."""
    parent = repos.refs().get(LABEL_REF)
    label = Update(LABEL_REF, parent or ZERO, quarantine.write_labels(parent, labels, 0))
    with quarantine.git.scratch() as pack:
        quarantine.write_pack(pack, label)
        pack.seek(0)
        repos.git("unpack-objects", "--strict", input=pack.read(), at=repos.upstream)
    for update in (*quarantine.updates, label):
        repos.git("update-ref", update.ref, update.new, at=repos.upstream)
    return repos.git("cat-file", "--batch-all-objects", "--batch-check", at=repos.upstream).decode()


def test_an_object_that_no_ref_reaches_is_never_forwarded(repos):
    commit = repos.commit({"a": "1"})
    hidden = repos.git("hash-object", "-w", "--stdin", input=b"smuggled").decode().strip()
    listing = repos.git("rev-list", "--objects", "HEAD") + hidden.encode() + b"\n"
    quarantine = repos.quarantine({MAIN: "HEAD"}, repos.git("pack-objects", "--stdout", input=listing))
    assert quarantine.commits == [commit]
    held = land(repos, quarantine, [([commit], b"label\n")])
    assert commit in held
    assert hidden not in held
    repos.git("fsck", "--full", at=repos.upstream)


def test_a_small_edit_of_a_large_file_is_forwarded_as_a_small_pack(repos):
    text = "".join(f"{hash((number, 1))}\n" for number in range(50_000))
    repos.commit({"large": text})
    repos.publish("main")
    commit = repos.commit({"large": text + "more\n"})
    quarantine = repos.quarantine({MAIN: "HEAD"})
    with quarantine.git.scratch() as pack:
        quarantine.write_pack(pack, Update(LABEL_REF, ZERO, quarantine.write_labels(None, [([commit], b"x")], 0)))
        assert pack.seek(0, 2) < 2000


def test_labels_are_notes_that_git_reads_and_a_second_joins_the_first(repos):
    first, second = repos.commit({"a": "1"}), repos.commit({"a": "2"})
    land(repos, repos.quarantine({MAIN: "HEAD"}), [([first, second], b"one\n")])
    repos.git("fetch", "-q", repos.upstream, f"{LABEL_REF}:{LABEL_REF}")
    land(repos, repos.quarantine({"refs/tags/v1": "HEAD"}), [([second], b"two\n")])
    notes = [repos.git("notes", "--ref", LABEL_REF, "show", each, at=repos.upstream) for each in (first, second)]
    assert notes == [b"one\n", b"one\ntwo\n"]
    repos.git("fsck", "--full", at=repos.upstream)


def test_a_pack_that_lacks_an_object_or_is_damaged_is_refused(repos):
    repos.commit({"a": "1"})
    whole = repos.git("pack-objects", "--revs", "--stdout", input=b"HEAD\n")
    only_the_commit = repos.git("pack-objects", "--stdout", input=repos.git("rev-parse", "HEAD"))
    for pack in (only_the_commit, whole[:-30], whole[:40] + b"\0" + whole[41:], b"", b"PACK"):
        with pytest.raises(Invalid, match="damaged, or needs objects"):
            repos.quarantine({MAIN: "HEAD"}, pack)
    assert len(repos.quarantine({MAIN: "HEAD"}, whole).commits) == 1


@pytest.mark.parametrize(("entry", "taken"), [(b"100644 .git", False), (b"100644 ..", False), (b"0100644 old", True)])
def test_a_hostile_tree_is_refused_and_an_old_slip_is_not(repos, entry, taken):
    raw = entry + b"\0" + bytes.fromhex(repos.id("HEAD:README"))
    tree = repos.git("hash-object", "-t", "tree", "-w", "--literally", "--stdin", input=raw).decode().strip()
    commit = repos.git("commit-tree", tree, "-p", "HEAD", "-m", "x").decode().strip()
    if taken:
        assert repos.quarantine({MAIN: commit}).commits == [commit]
    else:
        with pytest.raises(Invalid, match="damaged"):
            repos.quarantine({MAIN: commit})


def test_too_many_objects_are_refused_from_the_header_alone(repos):
    with pytest.raises(Invalid, match="at most 1,000,000 objects"):
        repos.quarantine({MAIN: "HEAD"}, b"PACK" + struct.pack("!II", 2, module.MOST_OBJECTS + 1))


@pytest.mark.parametrize(("depth", "limit"), [(5, "at most 10,000 files"), (12, "100 MB of memory")])
def test_a_tree_that_unfolds_without_end_is_refused(repos, monkeypatch, depth, limit):
    monkeypatch.setattr(runner, "MOST_MEMORY", 100 << 20)
    monkeypatch.setattr(module, "MOST_CHANGES", 10_000)
    tree = repos.id("HEAD^{tree}")
    for _ in range(depth):
        entries = "".join(f"040000 tree {tree}\td{number}\n" for number in range(10))
        tree = repos.git("mktree", input=entries.encode()).decode().strip()
    commit = repos.git("commit-tree", tree, "-p", "HEAD", "-m", "x").decode().strip()
    listing = repos.git("rev-list", "--objects", commit)
    with pytest.raises(ApplianceError, match=limit):
        list(repos.quarantine({MAIN: commit}, repos.git("pack-objects", "--stdout", input=listing)).changes())


def test_a_branch_must_point_at_a_commit(repos):
    with pytest.raises(Invalid, match="must point at a commit"):
        repos.quarantine({"refs/heads/x": "HEAD^{tree}"})


def test_each_change_is_given_to_its_own_commit_and_branch(repos):
    start, first = repos.id("HEAD"), repos.commit({"a": "1"})
    repos.publish(f"{start}:refs/heads/far", f"{first}:refs/heads/near")
    repos.git("checkout", "-q", "-b", "side", start)
    side, _ = repos.commit({"s": "1"}), repos.commit({})
    repos.git("merge", "-q", "main", "-m", "clean")
    same, last = repos.id("HEAD"), repos.commit({"b": "1"})
    repos.publish(f"{start}:refs/heads/empty")
    empty = repos.git("commit-tree", f"{start}^{{tree}}", "-p", start, "-m", "x").decode().strip()
    quarantine = repos.quarantine({"refs/heads/empty": empty, "refs/heads/far": last, "refs/heads/near": last})
    assert same in quarantine.commits
    assert [change[:2] for change in quarantine.changes()] == [(side, "s"), (last, "b")]
    assert [(update.ref[11:], change.path) for update, change in quarantine.net_changes(quarantine.updates)] == [
        *(("far", path) for path in "abs"),
        *(("near", path) for path in "bs"),
    ]
