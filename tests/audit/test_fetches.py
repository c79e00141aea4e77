"""Who fetched a package, from the index and from the lines that it has not reached."""

from datetime import UTC, datetime, timedelta

from appliance.audit import fetches, index, search
from appliance.audit.events.packages import PackageFetched
from appliance.audit.segments import Position
from appliance.packages.names import parse_selector
from tests.audit.keeping import ACME, GLOBEX, Record

START = datetime(2027, 1, 1, tzinfo=UTC)


def fetch(day, workspace_id, registry, package, version, chain=ACME):
    where = {"chain": chain, "actor": "dev@a.test", "workspace": "demo", "workspace_id": workspace_id}
    what = {"registry": registry, "package": package, "version": version, "file": "", "host": "", "cached": False}
    return PackageFetched(time=START + timedelta(day), **where, **what)


def test_the_answer_is_the_same_before_and_after_the_index_has_caught_up(tmp_path):
    (tmp_path / "record").mkdir()
    acme, globex = (Record(tmp_path / "record", segment_bytes=900, chain=chain) for chain in (ACME, GLOBEX))
    indexer = index.Indexer(acme.shelf, tmp_path, lambda: None)

    def who(written):
        with search.reading(tmp_path) as database:
            positions = {ACME: index.positions(database).get(ACME, Position())}
            found = fetches.report(acme.shelf, database, positions, parse_selector(written))
        return [(row.workspace_id, row.version, (row.last - row.first) / 86400, row.times) for row in found.rows]

    globex.write([fetch(0, "ws_9", "pypi", "my-lib", "1.0", GLOBEX)])
    indexer.advance(GLOBEX)
    acme.write([fetch(day, "ws_1", "pypi", "my-lib", "1.0") for day in range(4)])
    indexer.advance(ACME)
    # A later workspace of the same name is another one.
    acme.write([fetch(5, "ws_1", "pypi", "my-lib", "1.0"), fetch(6, "ws_2", "pypi", "my-lib", "2.0")])
    acme.write([fetch(7, "ws_1", "npm", "my.lib", "3.0.0"), fetch(8, "ws_1", "npm", "my-library", "4.0.0")])
    for _ in ("behind", "caught up"):
        assert who("My_Lib") == [("ws_2", "2.0", 0, 1), ("ws_1", "1.0", 5, 5)]
        assert who("my-lib@1.0.0") == [("ws_1", "1.0", 5, 5)]
        assert [row[1] for row in who("npm:my*")] == ["4.0.0", "3.0.0"]
        assert len(who("*")) == 4
        indexer.advance(ACME)
