import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.audit.checkpoints import TreeHead, Verifier, checkpoint_file
from appliance.audit.merkle import Frontier, Span, leaf_hash, leaf_hashes
from appliance.audit.segments import last_checkpoint, lines_backwards, segments, whole_lines
from appliance.audit.selection import Selection
from appliance.audit.tail import Tail
from appliance.audit.verify import verify_chain
from appliance.audit.writer import Damaged
from appliance.errors import Conflict, Invalid
from appliance.wire.hostd import SignCheckpoint
from tests.audit.keeping import CHAIN, Record, rfc_6962_root


@pytest.fixture
def record(tmp_path):
    return Record(tmp_path).add(4).add(4)


@given(st.lists(st.tuples(st.booleans(), st.lists(st.binary(max_size=4), min_size=1, max_size=20)), max_size=6))
def test_leaves_and_spans_in_any_mix_give_the_root_that_the_rfc_defines(runs):
    tree = Frontier()
    for as_span, entries in runs:
        if as_span:
            span = Span(tree.size, tree.size)
            span.extend(leaf_hashes(entries[:3]))
            span.extend(leaf_hashes(entries[3:]))
            assert span.is_whole()
            tree.skip(span)
        else:
            tree.extend(leaf_hashes(entries))
    assert tree.root() == rfc_6962_root([entry for _, entries in runs for entry in entries])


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
    assert "not genuine" in verify_chain(record.shelf, CHAIN, other.keys).problem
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


def test_a_second_crash_before_a_torn_line_is_noted_loses_neither_it_nor_the_note(record):
    (aside := record.file.with_name(f"{9:015}.torn")).write_bytes(b"first")
    record.edit(lambda lines: lines.append(b"second"))
    record.reopen()
    record.reopen()
    assert (aside.read_bytes(), [json.loads(line)["bytes"] for line in record.lines[8:]]) == (b"firstsecond", [11])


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
    tail = Tail(lambda: [tmp_path / CHAIN], Selection(outcome="ok"))
    record.add(2, sign=False, outcome="deny").add(7, sign=False)
    lines = [*tail.newest(5), *tail.fresh(), *tail.fresh()]
    assert [json.loads(line)["seq"] for line in lines] == [5, 6, 7, 8, 9, *range(12, 19)]
