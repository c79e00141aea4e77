"""Compression, retention, and a chain's room on the disk."""

import io
import json
import os
import shutil
import time
from types import SimpleNamespace

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from appliance.audit import room
from appliance.audit.ageing import compress_one, drop_expired
from appliance.audit.compression import FRAME_BYTES, compress
from appliance.audit.events import OrgRemoved
from appliance.audit.events.record import RecordRead
from appliance.audit.onward import OnwardReader, note_delivery
from appliance.audit.segments import compressed_path, open_segment
from appliance.audit.selection import Selection
from appliance.audit.tail import Tail
from appliance.errors import Invalid
from appliance.install.inventory import load_inventory
from tests.audit.keeping import ACME, GLOBEX, Record

DAY = 86400


def compress_all(record):
    while compress_one(record.shelf, record.chain):
        pass


def expire(record, days_later=40):
    drop_expired(
        record.shelf, record.chain, record.settings, time.time() + days_later * DAY, lambda e: record.write([e])
    )


def aged(record, count):
    """Its first segments are 40 days old."""
    for segment in record.segments[:count]:
        os.utime(segment, (time.time() - 40 * DAY,) * 2)
    return record


@given(
    st.integers(0, 3 * FRAME_BYTES) | st.just(2 * FRAME_BYTES), st.integers(0, 3 * FRAME_BYTES), st.integers(0, 99_999)
)
def test_any_part_of_a_compressed_segment_reads_as_it_was_and_zstd_reads_the_whole(
    tmp_path_factory, size, start, count
):
    segment, content = tmp_path_factory.mktemp("chain") / "1.jsonl", (bytes(range(251)) * 800)[:size]
    compressed_path(segment).write_bytes(packed := compress(io.BytesIO(content)))
    with open_segment(segment) as file:
        file.seek(start)
        assert file.read(count) == content[start : start + count]
    assert zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True).read() == content


def test_only_complete_signed_segments_are_compressed_and_every_reader_reads_them(tmp_path):
    record = Record(tmp_path, 700).add(9).add(9, sign=False)
    lines, exported = record.lines, record.export()
    compress_all(record)
    assert [segment.exists() for segment in record.segments] == [False] * 3 + [True] * 3
    assert record.lines == Tail(lambda: [record.file.parent], Selection()).newest(99) == lines
    assert (record.export(), record.verify().problem) == (exported, None)
    record.reopen()
    packed = compressed_path(record.segments[1])
    packed.write_bytes(packed.read_bytes()[:60] + b"??" + packed.read_bytes()[62:])
    assert "cannot be read past line 3" in record.verify().problem


def test_nothing_is_dropped_without_a_retention(tmp_path):
    record = Record(tmp_path, 700).add(9)
    expire(record, 4000)
    assert len(record.lines) == 9


def test_retention_drops_whole_old_segments_records_it_and_the_rest_verifies(tmp_path):
    record = Record(tmp_path, 700, ACME, retention_days=32).add(3, org="acme")
    dropped_later, kept = record.note, record.add(5).note
    compress_all(aged(record.add(2), 2))
    expire(record, 0)
    events = list(map(json.loads, record.lines))
    assert ([event["seq"] for event in events], events[-1]["through"]) == ([7, 8, 9, 10, 11], 6)
    verdict = record.verify(kept)
    assert (verdict.problem, verdict.dropped, verdict.extends, verdict.org) == (None, 6, 8, "acme")
    assert record.verify_export(*record.export(), kept)[0].problem is None
    assert "has been dropped" in record.verify(dropped_later).problem
    assert record.shelf.horizon(ACME)

    compressed_path(record.segments[0]).unlink()
    assert "lines 1 to 9 were removed" in record.verify().problem


def test_retention_waits_for_a_collector(tmp_path):
    record = aged(Record(tmp_path, 700, retention_days=32, forward={"siem": "tls://siem.test"}).add(9), 2)
    expire(record, 0)
    assert len(record.lines) == 9
    note_delivery(record.shelf, "siem", OnwardReader(record.shelf).read({})[1], None)
    expire(record, 0)
    assert record.verify().dropped == 3


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """A disk of 4 MB that holds only the record."""
    found = SimpleNamespace(size=4 << 20)

    def usage(_):
        return SimpleNamespace(
            total=found.size, free=found.size - sum(path.stat().st_blocks * 512 for path in tmp_path.glob("*/*"))
        )

    monkeypatch.setattr(shutil, "disk_usage", usage)
    monkeypatch.setattr(room, "_RECHECK_SECONDS", 0)
    return found


def flood(record):
    with pytest.raises(room.Full) as refusal:
        record.add(1000, sign=False, reason="x" * 8000)
    return str(refusal.value)


def test_one_organisations_flood_leaves_another_its_reserve_and_room_to_grow(tmp_path, disk):
    quiet, loud = (Record(tmp_path, chain=chain, reserve_bytes=1 << 16).add(1) for chain in (ACME, GLOBEX))
    assert flood(loud) == "it has taken its share of the record's disk"
    assert quiet.add(20, reason="x" * 8000).writer.shortage is None
    disk.size = 0
    assert quiet.add(6, reason="x" * 8000).writer.shortage == flood(quiet) == "the record's disk is full"
    quiet.add(1, actor="operator", reason="x" * 7000)
    disk.size = 1 << 30
    assert [each.add(1, reason="x" * 8000).verify().problem for each in (quiet, loud)] == [None, None]


def test_readings_neither_hide_a_shortage_nor_use_up_the_operators_part_of_the_reserve(tmp_path, disk):
    record = Record(tmp_path, chain=ACME, reserve_bytes=1 << 16).add(1)
    disk.size = 0

    def read():
        record.writer.append([RecordRead(chain=ACME, actor="ann@acme.test", what="search", filter="")], "control")

    record.add(1, reason="x" * 8000)
    read()
    assert record.writer.shortage == "the record's disk is full"
    flood(record)
    with pytest.raises(room.Full):
        [read() for _ in range(1000)]
    assert record.file.stat().st_blocks * 512 - record.file.stat().st_size >= 1 << 13


def test_on_a_disk_smaller_than_the_reserve_events_are_still_taken(tmp_path, disk):
    assert Record(tmp_path, reserve_bytes=64 << 20).add(100, reason="x" * 8000).writer.shortage is None


def test_the_reserve_is_really_allocated_outlasts_a_restart_and_goes_with_its_organisation(tmp_path):
    record = Record(tmp_path, 700, ACME, reserve_bytes=1 << 20).add(7)
    record.reopen()
    assert [segment.stat().st_blocks * 512 >= 1 << 20 for segment in record.segments] == [False, False, True]
    record.writer.append([OrgRemoved(chain=ACME, org_id=ACME)], "control")
    record.reopen()
    record.write([RecordRead(chain=ACME, what="search", filter="")])
    assert record.file.stat().st_blocks * 512 < 1 << 16


@pytest.mark.parametrize(
    ("section", "finding"),
    [
        ("{retention: 7d}", "at least 32d"),
        ("{forward: {a: 'http://siem.test/'}}", "https://HOST/PATH"),
        ("{forward: {a: 'https://siem.test/?token=x'}}", "forward secret"),
        ("{forward: {proxy: 'tls://siem.test'}}", "choose another"),
    ],
)
def test_the_inventory_takes_a_sound_record_section_and_names_the_fault_in_another(tmp_path, section, finding):
    (path := tmp_path / "inventory.yaml").write_text("record: {retention: 6w, forward: {Siem: 'TLS://Siem.test'}}")
    settings = load_inventory(path).settings.record
    assert (settings.retention_days, settings.forward) == (42, {"siem": "tls://siem.test:6514"})
    path.write_text(f"record: {section}")
    with pytest.raises(Invalid, match=finding):
        load_inventory(path)
