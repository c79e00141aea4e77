import json
import os
import time
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance import config
from appliance.audit import index, search, traffic
from appliance.audit.ageing import compress_one, drop_expired
from appliance.audit.events import EgressClosed, EgressOpened, EgressRefused, MemberChanged
from appliance.audit.selection import Selection, parse_selection
from appliance.errors import Invalid
from daemons.archive.upkeep import Upkeep
from tests.audit.keeping import ACME, GLOBEX, Record

START = datetime(2027, 1, 1, tzinfo=UTC)
times = st.integers(0, 5).map(lambda half_days: START + timedelta(half_days / 2))
people, workspaces = st.sampled_from(["ann@a.test", "bob@a.test"]), st.sampled_from(["one", "two", None])
outcomes, chains = st.sampled_from(["ok", "deny"]), st.sampled_from([ACME, GLOBEX])
common = {"chain": chains, "time": times, "actor": people, "workspace": workspaces, "outcome": outcomes}
tunnel = common | {"host": st.sampled_from(["a.test", "b.test"]), "port": st.just(443), "rule": st.just("")}
small = st.integers(1, 99)
events = st.one_of(
    st.builds(MemberChanged, **common, member=people),
    st.builds(EgressOpened, **tunnel),
    st.builds(EgressClosed, **tunnel, bytes_out=small, bytes_in=small, duration_ms=small),
    st.builds(EgressRefused, **tunnel, count=small),
)
selections = st.builds(
    Selection,
    since=st.none() | times,
    until=st.none() | times,
    types=st.sampled_from([(), ("egress",), ("egress.open", "identity.")]),
    member=st.none() | people,
    workspace=workspaces,
    outcome=st.none() | outcomes,
)


class Host:
    def __init__(self, folder):
        self.folder = folder
        self.records = {chain: Record(folder, 1200, chain) for chain in (ACME, GLOBEX)}
        self.shelf = self.records[ACME].shelf
        self.upkeep = Upkeep(self.shelf, folder, config.Record(), lambda: None)

    def write(self, events, indexed=True):
        for chain, record in self.records.items():
            record.write([event for event in events if event.chain == chain])
        while indexed and self.upkeep.round():
            pass

    def find(self, chains, selection=Selection(), limit=1000):  # noqa: B008
        found, cursor = [], None
        while True:
            with search.reading(self.folder) as database:
                page = search.search(
                    self.shelf, database, chains, selection, limit, cursor and search.parse_cursor(cursor)
                )
            assert not page.indexing
            found += map(json.loads, page.lines)
            if not (cursor := page.next):
                return [(event["chain"], event["seq"]) for event in found]


def fits(event, chosen):
    return (
        (chosen.since or START) <= event.time < (chosen.until or START + timedelta(9))
        and event.__struct_config__.tag.startswith(chosen.types or "")
        and chosen.member in (None, event.actor, getattr(event, "member", None))
        and chosen.workspace in (None, event.workspace)
        and chosen.outcome in (None, event.outcome)
    )


@given(st.lists(events, max_size=30), st.lists(events, max_size=5), st.lists(selections, max_size=6), st.integers(1, 4))
def test_pages_hold_just_what_matches_newest_first_indexed_or_not(tmp_path_factory, earlier, latest, chosen, limit):
    host = Host(tmp_path_factory.mktemp("record"))
    host.write(earlier)
    host.write(latest, indexed=False)
    for selection in [Selection(), *chosen]:
        for readable in ([ACME], [ACME, GLOBEX]):
            matching = [
                (e.time, e.chain, e.seq) for e in earlier + latest if e.chain in readable and fits(e, selection)
            ]
            assert host.find(readable, selection, limit) == [each[1:] for each in sorted(matching, reverse=True)]


@given(st.lists(events, max_size=15), st.lists(events, max_size=15))
def test_the_totals_of_traffic_are_those_of_the_events(tmp_path_factory, earlier, later):
    host, sums = Host(tmp_path_factory.mktemp("record")), Counter()
    host.write(earlier)
    host.write(later)
    for event in (event for event in earlier + later if event.chain == ACME and hasattr(event, "host")):
        for key in (f"{event.time:%Y-%m-%d}", event.host):
            sums[key, "bytes_in"] += getattr(event, "bytes_in", 0)
            sums[key, "connections"] += isinstance(event, EgressOpened)
            sums[key, "refusals"] += getattr(event, "count", 0)
    with search.reading(host.folder) as database:
        report = traffic.report(database, [ACME], START.date(), START.date() + timedelta(3), 5)
    assert len(report.days) == 4
    for key, row in [*((day.day, day) for day in report.days), *((each.host, each) for each in report.hosts)]:
        assert [row.bytes_in, row.connections, row.refusals] == [sums[key, name] for name in traffic._FIGURES[1:]]
    refused = sorted((-sums[name, "refusals"], name) for name in ("a.test", "b.test") if sums[name, "refusals"])
    assert [(-each.refusals, each.host) for each in report.refused_hosts] == refused


@pytest.mark.parametrize("mishap", ["deleted", "overwritten", "chain replaced"])
def test_the_index_is_built_again_from_the_chain(tmp_path, mishap):
    host = Host(tmp_path)
    host.records[ACME].add(12)
    host.write([])
    assert not compress_one(host.shelf, ACME) and list((tmp_path / ACME).glob("*.zst"))
    if mishap == "deleted":
        (tmp_path / index.FILE).unlink()
    elif mishap == "overwritten":
        host.upkeep._indexer.database.close()
        (tmp_path / index.FILE).write_bytes(b"junk" * 5000)
        host.upkeep = Upkeep(host.shelf, tmp_path, config.Record(), lambda: None)
    else:
        for path in [*(tmp_path / ACME).iterdir(), tmp_path / f"{ACME}.jsonl"]:
            path.unlink()
        host.records[ACME].reopen()
        host.records[ACME].add(12, actor="ann@a.test")
    host.write([])
    actor = "ann@a.test" if mishap == "chain replaced" else "appliance"
    assert host.find([ACME]) == host.find([ACME], Selection(member=actor)) == [(ACME, seq) for seq in range(12, 0, -1)]


def test_the_index_lets_go_of_what_retention_drops(tmp_path):
    host, long_ago = Host(tmp_path), datetime.now(UTC) - timedelta(40)
    record, refusal = host.records[ACME], {"chain": ACME, "port": 443, "rule": ""}
    host.write([EgressRefused(**refusal, host="old.test", workspace="old", time=long_ago) for _ in range(4)])
    host.write([EgressRefused(**refusal, host="new.test")])
    os.utime(record.segments[0], (long_ago.timestamp(),) * 2)
    drop_expired(host.shelf, ACME, config.Record(retention_days=32), time.time(), lambda event: record.write([event]))
    host.write([])
    assert host.find([ACME]) == [(ACME, 6), (ACME, 5)]
    with search.reading(tmp_path) as database:
        stored = "\n".join(database.iterdump())
    assert ("'old" in stored, "'new.test" in stored) == (False, True)


def test_a_search_says_so_when_the_index_is_too_far_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "MOST_UNINDEXED_LINES", 3)
    host = Host(tmp_path)
    host.write([])
    host.records[ACME].add(9)
    with search.reading(tmp_path) as database:
        assert search.search(host.shelf, database, [ACME], Selection(), 10, None).indexing


def test_filters_are_read_as_people_write_them():
    chosen = parse_selection(
        since=" 2027-01-01t01:00+01:00", until="2027-01-01", type="Egress.*, git", member="Ann@A.test"
    )
    assert chosen == Selection(START, START + timedelta(1), ("egress.", "git"), "ann@a.test")
    assert parse_selection(since="", workspace=" ") == Selection()


@given(st.sampled_from(["since", "until", "type", "member", "workspace", "outcome"]), st.text() | st.just("9999-12-31"))
def test_any_other_filter_is_read_or_refused_by_name(name, text):
    try:
        assert isinstance(parse_selection(**{name: text}), Selection)
    except Invalid as error:
        assert "is not" in str(error)
