import json
import os
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from appliance.audit.ageing import drop_expired
from appliance.audit.checkpoints import Keyring
from appliance.audit.events import CredentialSet
from appliance.audit.export import Order, write_bundle
from appliance.audit.selection import Selection
from appliance.cli import audit_verify
from appliance.cli.audit_verify import verify
from appliance.errors import Invalid, Unavailable
from tests.audit.keeping import ACME, CHAIN, GLOBEX, SENDER, Record

DENIED = Selection(outcome="deny")


def mixed(folder, denials):
    events = [CredentialSet(chain=CHAIN, name="key", outcome="deny" if denied else "ok") for denied in denials]
    return Record(folder, segment_bytes=1500).write(events)


@pytest.fixture
def record(tmp_path):
    return mixed(tmp_path, [number % 3 == 0 for number in range(12)])


def test_a_whole_export_is_the_signed_lines_as_stored_and_a_bare_checkpoint(record):
    signed = record.lines
    lines, proof = record.add(2, sign=False).export()
    assert (lines.splitlines(), proof.decode()) == (signed, record.note)
    (verdict,) = record.verify_export(lines, proof)
    assert (verdict.problem, verdict.signed_lines, verdict.omitted) == (None, 12, 0)


@given(st.lists(st.booleans(), min_size=1, max_size=25), st.lists(st.booleans(), max_size=25))
def test_any_filtered_export_proves_its_lines_and_extends_a_kept_checkpoint(tmp_path_factory, earlier, later):
    record = mixed(tmp_path_factory.mktemp("record"), earlier)
    kept = record.note
    record.write([CredentialSet(chain=CHAIN, name="key", outcome="deny" if denied else "ok") for denied in later])
    lines, proof = record.export(selection=DENIED, cuts=[len(earlier)])
    assert lines.splitlines() == [line for line in record.lines if b'"deny"' in line]
    (verdict,) = record.verify_export(lines, proof, kept)
    assert (verdict.problem, verdict.extends, verdict.omitted) == (None, len(earlier), (earlier + later).count(False))


@pytest.mark.parametrize("selection", [Selection(), DENIED])
@given(data=st.data())
def test_no_byte_of_an_export_changes_unseen_and_no_line_goes_or_comes(tmp_path_factory, selection, data):
    record = mixed(tmp_path_factory.mktemp("record"), [True, False, False, True, True, False])
    lines, proof = record.export(selection=selection)
    flipped, listed = bytearray(lines), lines.splitlines(keepends=True)
    flipped[data.draw(st.integers(1, len(lines) - 2))] ^= data.draw(st.integers(1, 255))
    place = data.draw(st.integers(0, len(listed) - 1))
    for altered in (
        flipped,
        b"".join(listed[:place] + listed[place + 1 :]),
        b"".join(listed[: place + 1] + listed[place:]),
    ):
        assert record.verify_export(bytes(altered), proof)[-1].problem


@given(st.data())
def test_a_damaged_proof_fails_or_is_refused_and_never_crashes(tmp_path_factory, data):
    record = mixed(tmp_path_factory.mktemp("record"), [False, True, False, False, False, True, False])
    lines, proof = record.export(selection=DENIED)
    words = proof.split(b" ")
    forged = data.draw(st.sampled_from([b"0", b"-1", b"9" * 30, b"\xff", b"A" * 43 + b"="]))
    words[data.draw(st.integers(0, len(words) - 1))] = forged
    try:
        assert record.verify_export(lines, b" ".join(words))[-1].problem
    except Invalid as error:
        assert "checkpoint" in str(error)


def test_an_export_by_time_skips_old_segments_and_still_proves_its_lines(tmp_path):
    now = datetime.now(UTC)
    record = Record(tmp_path, segment_bytes=700).add(9, time=now - timedelta(9)).add(3)
    for segment in record.segments[:2]:
        segment.write_bytes(b"never read\n")
        os.utime(segment, (0, 0))
    (verdict,) = record.verify_export(*record.export(selection=Selection(since=now - timedelta(1))))
    assert (verdict.problem, verdict.omitted, verdict.lines) == (None, 9, 12)


@pytest.mark.parametrize(
    ("length", "finding"), [(12, "not those that the kept"), (20, "not those"), (8, "line 9 was removed")]
)
def test_a_kept_checkpoint_shows_what_root_rewrote_or_cut_off_and_signed_again(record, length, finding):
    kept = record.note
    assert record.add(1).verify(kept).extends == 12
    for path in [*record.file.parent.iterdir(), record.folder / f"{CHAIN}.jsonl"]:
        path.unlink()
    record.reopen()
    assert record.add(length).verify().problem is None
    assert finding in record.verify(kept).problem
    assert finding in record.verify_export(*record.export(), kept)[0].problem


def test_a_kept_checkpoint_among_the_lines_left_out_is_not_passed_over(tmp_path):
    record = Record(tmp_path).add(3)
    kept = record.note
    (verdict,) = record.add(2).verify_export(*record.export(selection=DENIED), kept)
    assert "export again with --checkpoint" in verdict.problem


def test_what_an_old_key_signed_verifies_after_a_rotation_and_the_old_key_signs_no_more(record):
    old, kept, changes = record.keys, record.note, []
    statement = json.dumps({"x": 1}).encode()
    signed_before = json.loads(record.notary.label(statement))["signatures"][0]["keyid"]
    record.notary.rotate(lambda *change: changes.append(change))
    assert changes == [tuple(map(str, reversed(record.keys.keys)))]
    assert record.verify().earlier_key == signed_before == old.keys[0].label
    verdict = record.add(1).verify(kept)
    assert (verdict.problem, verdict.earlier_key, verdict.extends) == (None, None, 12)
    assert Keyring(record.keys.keys[:1]).open(record.note).head.size == 13
    with pytest.raises(Invalid, match="no valid signature"):
        old.open(record.note)


def run_verify(record, *arguments):
    return CliRunner().invoke(verify, [*map(str, arguments), "--key", record.shelf.keys()], catch_exceptions=False)


def test_files_verify_as_windows_saves_them_and_as_a_bundle_of_several_chains(record, tmp_path_factory):
    Record(record.folder, chain=ACME).add(2, org="acme")
    folder = tmp_path_factory.mktemp("laptop")
    lines, proof = record.export([ACME, CHAIN])
    (folder / "file").write_bytes(b"\xef\xbb\xbf" + lines.rstrip().replace(b"\n", b"\r\n"))
    (folder / "file.checkpoint").write_bytes(proof.replace(b"\n", b"\r\n"))
    (folder / "kept").write_text(record.note, "utf-16")
    with (folder / "bundle.zip").open("wb") as file:
        write_bundle(record.shelf, Order([ACME, CHAIN]), SENDER, file, folder)
    for name in ("file", "bundle.zip"):
        assert run_verify(record, folder / name, "--checkpoint", folder / "kept").output.splitlines() == [
            f"acme ({ACME}): ok, 2 lines, 2 of them signed",
            "platform: ok, 12 lines, 12 of them signed; it extends the kept checkpoint of 12 lines",
        ]
    os.truncate(folder / "bundle.zip", 300)
    with pytest.raises(Invalid, match="cut short"):
        run_verify(record, folder / "bundle.zip")
    (folder / "file").write_bytes(record.export(format="csv")[0])
    with pytest.raises(Invalid, match="--format json"):
        run_verify(record, folder / "file")


def test_an_export_of_a_shortened_chain_fails_unless_it_is_asked_for_as_it_is(record):
    record.edit(lambda lines: lines.pop())
    with pytest.raises(Unavailable, match="11 lines where 12 were signed"):
        record.export()
    assert "line 12 was removed" in record.verify_export(*record.export(as_it_is=True))[0].problem


@pytest.mark.parametrize("fate", ["nothing", "retention", "first segment removed", "lines withheld"])
def test_from_another_computer_only_retention_excuses_a_missing_line(tmp_path, monkeypatch, fate):
    record = Record(tmp_path, 700, retention_days=32).add(4).add(4, outcome="deny")
    (tmp_path / "kept").write_text(record.note)
    if fate == "retention":
        os.utime(record.segments[0], (1, 1))
        drop_expired(record.shelf, CHAIN, record.settings, datetime.now(UTC).timestamp(), lambda e: record.write([e]))
    elif fate == "first segment removed":
        record.segments[0].unlink()
    order = Order([CHAIN], DENIED if fate == "lines withheld" else Selection())
    monkeypatch.setattr(audit_verify, "reads_files", lambda: False)
    monkeypatch.setattr(
        audit_verify, "download", lambda file, *_, **__: write_bundle(record.shelf, order, SENDER, file, tmp_path)
    )
    result = run_verify(record, "--checkpoint", tmp_path / "kept")
    assert result.exit_code == (fate not in ("nothing", "retention")), result.output
    assert ("retention dropped the 3 before them" in result.output) == (fate == "retention")
    assert "partial" not in result.output


def test_a_chain_that_was_kept_cannot_vanish_from_an_export_and_none_stands_twice(record):
    others = [Record(record.folder, chain=chain).add(2) for chain in (ACME, GLOBEX)]
    (record.folder / "kept").write_text("".join(each.note for each in [record, *others]))

    def verified(*chains):
        for name, content in zip(["file", "file.checkpoint"], record.export(list(chains)), strict=True):
            (record.folder / name).write_bytes(content)
        result = run_verify(record, record.folder / "file", "--checkpoint", record.folder / "kept")
        return result.exit_code, result.output.splitlines()[-1]

    assert verified(ACME, GLOBEX, CHAIN)[0] == 0
    assert verified(ACME, CHAIN) == (1, f"{GLOBEX}: FAILED: it is not among the chains that you were given")
    assert verified(ACME, GLOBEX, CHAIN, ACME) == (1, f"{ACME}: FAILED: it stands twice in the export")
    assert verified(ACME)[0] == 0
