import json
import os
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.audit.checkpoints import TreeHead, Verifier, checkpoint_file
from appliance.audit.events import CredentialSet
from appliance.audit.merkle import Frontier, leaf_hash
from appliance.audit.segments import last_checkpoint, lines_backwards, segments, whole_lines
from appliance.audit.tail import Tail
from appliance.audit.verify import verify_chain
from appliance.audit.writer import ChainWriter, Damaged
from appliance.errors import Conflict, Invalid
from appliance.wire.hostd import SignCheckpoint
from daemons.hostd.signing import Notary

CHAIN = "platform"


class Record:
    def __init__(self, folder, segment_bytes=1 << 20):
        self.folder, self.segment_bytes = folder, segment_bytes
        self.notary = Notary(folder, folder)
        self.reopen()

    def reopen(self):
        stored = last_checkpoint(self.folder, CHAIN)
        self.writer = ChainWriter(self.folder / CHAIN, stored and stored.claim, self.segment_bytes)

    def add(self, count, sign=True):
        for _ in range(count):
            self.writer.append([CredentialSet(chain=CHAIN, name="key")], "hostd")
        if sign:
            tree = self.writer.tree
            self.notary.sign(SignCheckpoint(CHAIN, tree.size, tree.root(), tree.last_leaf))
        return self

    @property
    def file(self):
        return segments(self.folder / CHAIN)[-1]

    def edit(self, change):
        lines = self.file.read_bytes().splitlines(keepends=True)
        change(lines)
        self.file.write_bytes(b"".join(lines))

    def verify(self):
        return verify_chain(self.folder, self.folder, CHAIN, self.notary.signer().verifier)


@pytest.fixture
def record(tmp_path):
    return Record(tmp_path).add(4).add(4)


def rfc_6962_root(entries):
    if len(entries) <= 1:
        return sha256(b"\0" + entries[0] if entries else b"").digest()
    split = 1 << (len(entries) - 1).bit_length() - 1
    return sha256(b"\1" + rfc_6962_root(entries[:split]) + rfc_6962_root(entries[split:])).digest()


@given(st.lists(st.binary(max_size=4), max_size=40))
def test_the_frontier_gives_the_root_that_the_rfc_defines(entries):
    tree = Frontier()
    for entry in entries:
        tree.append(leaf_hash(entry))
    assert tree.root() == rfc_6962_root(entries)


def test_the_published_signed_note_verifies_and_an_altered_one_does_not():
    verifier = Verifier.parse("example.com/foo+530d903a+AekyeRrm56hApGFkyQR4ZCbV54Id2LKaANYcrnKv3U2k")
    signature = "Uw2QOkn8srV1yJGh2VYRlL1Tnagv1YEq6TfXppzi2ONncAlTgK7Ztg1ERYNZXsYjOBH3mFXmRKuwHjG1Yu72IneyaQM="
    note = f"This is an example message.\n\n— example.com/foo {signature}\n"
    assert verifier.open_note(note) == "This is an example message.\n"
    with pytest.raises(Invalid):
        verifier.open_note(note.replace("an", "no", 1))


def test_an_intact_chain_passes_and_its_unsigned_tail_is_counted(tmp_path):
    record = Record(tmp_path, segment_bytes=700).add(7).add(5).add(3, sign=False)
    verdict = record.verify()
    assert (verdict.problem, verdict.lines, verdict.signed_lines, verdict.checkpoints) == (None, 15, 12, 2)
    lines = [line for segment in segments(tmp_path / CHAIN) for line in whole_lines(segment)]
    assert len(segments(tmp_path / CHAIN)) > 3
    assert last_checkpoint(tmp_path, CHAIN).claim == TreeHead(12, rfc_6962_root(lines[:12]))


@pytest.mark.parametrize("number", range(1, 9))
@pytest.mark.parametrize(("old", "new"), [(b'"key"', b'"kex"'), (b'"seq":', b'"seq":1'), (b"{", b"")])
def test_a_changed_line_is_named(record, number, old, new):
    record.edit(lambda lines: lines.__setitem__(number - 1, lines[number - 1].replace(old, new)))
    verdict = record.verify()
    assert verdict.line == number
    assert f"line {number} was changed ({record.file}:{number})" in verdict.problem


@pytest.mark.parametrize("number", range(1, 9))
def test_a_removed_line_is_named(record, number):
    record.edit(lambda lines: lines.pop(number - 1))
    assert record.verify().problem.startswith(f"line {number} was removed")


@pytest.mark.parametrize("number", range(1, 8))
def test_a_moved_line_is_named(record, number):
    record.edit(lambda lines: lines.insert(number, lines.pop(number - 1)))
    assert record.verify().problem.startswith(f"line {number} was moved")


@given(st.data())
def test_no_byte_of_a_signed_line_can_change_unseen(tmp_path_factory, data):
    record = Record(tmp_path_factory.mktemp("record")).add(3)
    content = bytearray(record.file.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    record.file.write_bytes(content)
    assert record.verify().problem


def test_a_rewrite_that_mends_the_links_fails_at_the_checkpoint(record):
    def rewrite(lines):
        lines[5] = lines[5].replace(b'"key"', b'"kex"')
        for number in (6, 7):
            stale = json.loads(lines[number])["prev"].encode()
            lines[number] = lines[number].replace(stale, leaf_hash(lines[number - 1][:-1]).hex().encode())

    record.edit(rewrite)
    assert record.verify().problem.startswith("lines 5 to 8 were rewritten")
    with pytest.raises(Damaged, match="signed"):
        record.reopen()


def test_a_checkpoint_by_another_key_or_a_wrong_frontier_fails(record, tmp_path_factory):
    other = Record(tmp_path_factory.mktemp("other")).add(1)
    assert "not genuine" in verify_chain(record.folder, record.folder, CHAIN, other.notary.signer().verifier).problem
    record.file.with_suffix(".frontier").write_text("{}")
    assert "frontier" in record.verify().problem


def test_a_shortened_chain_is_neither_extended_nor_signed(record):
    record.edit(lambda lines: lines.pop())
    with pytest.raises(Damaged, match="8 lines were signed"):
        record.reopen()
    with pytest.raises(Conflict):
        record.notary.sign(SignCheckpoint(CHAIN, 7, bytes(32), bytes(32)))


@pytest.mark.parametrize("torn", [b'{"type":"ident', b'{"ty\0\0\0\0\0"}\n{"later":1}\n'])
def test_a_write_that_a_crash_cut_short_is_set_aside_and_recorded(record, torn):
    record.edit(lambda lines: lines.append(torn))
    record.reopen()
    assert record.add(1).verify().problem is None
    assert json.loads(list(whole_lines(record.file))[8])["type"] == "audit.recover"
    assert [path.read_bytes() for path in record.file.parent.glob("*.torn")] == [torn]


def test_a_checkpoint_that_a_crash_cut_short_is_replaced(record):
    with checkpoint_file(record.folder, CHAIN).open("ab") as file:
        file.write(b'{"note":"appl')
    assert record.verify().problem is None
    assert record.add(1).verify().signed_lines == 9


def test_a_full_disk_writes_none_of_a_batch(record, monkeypatch):
    real_write, allowed = os.write, [50]

    def write(descriptor, data):
        if not allowed:
            raise OSError(28, "No space left on device")
        return real_write(descriptor, data[: allowed.pop()])

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "write", write)
        record.add(1, sign=False)
    verdict = record.add(1).verify()
    assert (verdict.problem, verdict.lines) == (None, 9)


@given(st.lists(st.sampled_from([0, 1, 300, 70_000]), max_size=6), st.sampled_from([b"", b"unfinished"]))
def test_lines_read_backwards_are_the_lines_reversed(tmp_path_factory, sizes, unfinished):
    path = tmp_path_factory.mktemp("lines") / "file"
    lines = [str(number).encode() * size for number, size in enumerate(sizes)]
    path.write_bytes(b"".join(line + b"\n" for line in lines) + unfinished)
    assert list(lines_backwards(path)) == lines[::-1]


def test_tail_misses_and_repeats_nothing_across_segments(tmp_path):
    record = Record(tmp_path, segment_bytes=700).add(9, sign=False)
    tail = Tail(lambda: [tmp_path / CHAIN], lambda fields: fields["seq"] != 8)
    record.add(7, sign=False)
    following = tail.follow()
    entries = [*tail.newest(5), *(next(following) for _ in range(7))]
    assert [entry.fields["seq"] for entry in entries] == [4, 5, 6, 7, *range(9, 17)]
