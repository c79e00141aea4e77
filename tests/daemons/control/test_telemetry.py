"""The collector of agents' telemetry."""

import json
import logging
import sqlite3
from datetime import UTC, date, datetime, timedelta
from uuid import uuid4

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.agent.telemetry import batches, schema
from appliance.door.throttle import Throttle
from appliance.errors import ApplianceError
from daemons.control import telemetry
from tests.daemons.control.test_console import get
from tests.daemons.control.test_identity import ANN, CY, DI, ORIGIN, Door

ADDRESS = "198.51.100.77"


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    """As the agent makes it."""
    end = schema.SessionEnd(
        "lt_1m", "clean", "lt_250ms", ["custom"], schema.Counters(turns=2), schema.Errors(), schema.TurnWall(from_5s=2)
    )
    events = [schema.SessionStart("api"), schema.Panic("tools"), end]
    return json.loads(batches.encoded(tmp_path_factory.mktemp("agent"), "exec", events, datetime.now(UTC)))


class Collector(Door):
    def __init__(self, folder):
        super().__init__(folder)
        self.day, self.admin = date(2030, 1, 1), self.join(ANN)
        self.app.telemetry.today, self.app.telemetry.throttle = lambda: self.day, Throttle(lambda: self.now)

    def switch(self, value, query=""):
        return self.call(self.admin, "PUT", f"orgs/-/policy/settings/telemetry.collect{query}", {"value": value})

    def post(self, body, org="acme", address=ADDRESS):
        content = body if isinstance(body, bytes) else json.dumps(body)
        headers = {"appliance-client": address, "appliance-origin": ORIGIN}
        return self.client.post(f"/v1/telemetry/{org}", content=content, headers=headers).status_code

    def totals(self, token=None, days=90):
        return self.call(token or self.admin, "GET", f"orgs/-/telemetry?days={days}").json()

    def stored(self):
        return "\n".join(sqlite3.connect(self.folder / "state.db").iterdump())


@pytest.fixture
def door(tmp_path):
    door = Collector(tmp_path)
    assert door.switch("true").status_code < 300
    return door


def test_only_an_organisation_that_turned_it_on_collects_and_only_it_sees(door, batch):
    assert [door.post(batch, org) for org in ("acme", "acme", "globex", "none", "-")] == [204, 204, 404, 404, 404]
    assert door.post(batch | {"install_id": str(uuid4()), "surface": "tui"}) == 204
    found = door.totals()
    assert (found["runs"], found["installs"], found["endpoint"]) == (3, 2, f"{ORIGIN}/v1/telemetry/acme")
    assert [found["totals"][part] for part in ("surface", "counters", "turn_wall", "panic")] == [
        {"exec": 2, "tui": 1}, {"turns": 6}, {"5_30s": 6}, {"tools": 3},
    ]  # fmt: skip
    assert door.totals(door.join(DI))["runs"] == 0
    assert "3 runs from 2 installs" in get(door, "/orgs/acme/usage/telemetry", ANN).text
    assert get(door, "/orgs/acme/usage/telemetry", CY).status_code == 403
    assert "whole organisation" in door.switch("false", f"?member={CY}").json()["error"]
    door.switch("false")
    assert (door.post(batch), door.totals()["runs"]) == (404, 3)


def test_no_address_is_kept(door, batch, caplog):
    caplog.set_level(logging.DEBUG)
    door.context.journal.flush()
    recorded = len(door.recorded)
    assert [door.post(batch), door.post({}), door.post(batch, "globex")] == [204, 400, 404]
    door.context.journal.flush()
    assert batch["install_id"] in door.stored() and len(door.recorded) == recorded
    assert ADDRESS not in door.stored() + caplog.text + repr(vars(door.app.telemetry.throttle))


def _variants(node, text):
    """With the text as a further key of each object, and in place of or after each value."""
    if isinstance(node, dict):
        yield node | {text: 1}
        yield from (node | {key: each} for key in node for each in _variants(node[key], text))
    elif isinstance(node, list):
        yield from ([*node[:n], each, *node[n + 1 :]] for n in range(len(node)) for each in _variants(node[n], text))
    elif isinstance(node, str):
        yield from (node + text, text + node, node + "\n")
    yield text


@given(st.text(max_size=5).map(lambda text: f"{text}!"))
def test_text_fits_nowhere_in_a_batch(batch, text):
    assert schema.parse(json.dumps(batch).encode()).surface == "exec"
    for variant in _variants(batch, text):
        with pytest.raises(ApplianceError):
            schema.parse(json.dumps(variant).encode())


def test_what_is_outside_the_schema_is_refused_and_leaves_nothing(door, batch):
    before, end = door.stored(), batch["events"][-1]
    changes = [
        {"prompt": "x"},
        {"surface": "x"},
        {"schema_version": 2},
        {"app_version": "\u0661.2.3"},
        {"events": [{}]},
    ]
    changes += [{"events": [end | {"counters": counts}]} for counts in ({"turns": -1}, {"turns": 10**30}, {"x": 1})]
    bodies = [*(batch | change for change in changes), b"", b"\xff", b"[" * 8000, b'{"\\ud800": 1}']
    assert {door.post(body) for body in bodies} == {400}
    assert door.post(b" " * 100_000) == 413
    assert door.stored() == before


def test_rate_and_space_are_bounded(door, batch, monkeypatch):
    bounds = {"MOST_INSTALLS": 2, "MOST_VERSIONS": 2, "FROM_ONE_PLACE": telemetry.Limit(4, 1), "_PLACES": 1 << 32}
    for name, value in (bounds | {"FOR_ONE_ORG": telemetry.Limit(5, 1)}).items():
        monkeypatch.setattr(telemetry, name, value)
    fresh = [batch | {"install_id": str(uuid4()), "app_version": f"1.0.{n}"} for n in range(5)]
    assert [door.post(each) for each in fresh] == [204, 204, 204, 204, 429]
    assert [door.post(fresh[0], address="192.0.2.9") for _ in range(2)] == [204, 429]
    door.now += 1
    assert door.post(fresh[0]) == 204
    found = door.totals()
    assert (found["installs"], found["totals"]["app_version"]) == (2, {"1.0.0": 3, "1.0.1": 1, "other": 2})


def test_all_of_it_is_deleted_after_ninety_days(door, batch):
    door.post(batch)
    door.day += timedelta(89)
    door.post(batch | {"install_id": str(uuid4())})
    door.app.tidy()
    assert [(each["runs"], each["installs"]) for each in (door.totals(), door.totals(days=1))] == [(2, 2), (1, 1)]
    door.day += timedelta(1)
    door.app.tidy()
    assert "2030-01-01" not in door.stored() and batch["install_id"] not in door.stored()
    assert door.totals()["runs"] == 1
