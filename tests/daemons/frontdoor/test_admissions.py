import time

import pytest
from msgspec.structs import replace
from twisted.internet.defer import Deferred

from appliance.errors import Throttled, Unauthenticated, Unavailable
from appliance.wire import door
from appliance.wire.hostd import Org
from appliance.wire.policy import TRUST_SECONDS
from daemons.frontdoor.admissions import MOST_FOR_ONE, Admissions

ADMISSION = door.Admission(door.Ticket("ses", "ws", "preview", 80), 1, float("inf"), "a", Org("o", "o"), "w", True)


class Connection:
    reason = None

    def cut(self, reason):
        self.reason = reason


def result(coroutine):
    outcome = []
    Deferred.fromCoroutine(coroutine).addBoth(outcome.append)
    return outcome[0].raiseException() if hasattr(outcome[0], "raiseException") else outcome[0]


def admissions_hearing(verdict):
    async def control(verb, _):
        return door.Rechecked([verdict]) if isinstance(verb, door.Recheck) else ADMISSION

    admissions = Admissions(control)
    admissions.confirm()
    return admissions


def test_an_admission_that_a_revocation_overtook_is_decided_again():
    refusing, allowing = admissions_hearing("revoked"), admissions_hearing(replace(ADMISSION, revision=2))
    for admissions in (refusing, allowing):
        result(admissions.revise(2))
    with pytest.raises(Unauthenticated, match="revoked"):
        result(refusing.admit(b"pass", "label"))
    assert refusing.known(b"pass", "label") is None
    assert result(allowing.admit(b"pass", "label")) is allowing.known(b"pass", "label") is not None


def test_one_person_holds_only_so_many_and_unused_ones_make_way():
    admissions = admissions_hearing(ADMISSION)

    def hold(port, actor="a"):
        return result(admissions.hold(replace(ADMISSION, actor=actor, ticket=replace(ADMISSION.ticket, port=port))))

    for port in range(2 * MOST_FOR_ONE):
        hold(port)
    for port in range(MOST_FOR_ONE):
        hold(port).holders.add(Connection())
    with pytest.raises(Throttled):
        hold(9999)
    assert hold(9999, "b") and hold(0).holders


def test_a_minute_without_control_closes_everything(monkeypatch):
    admissions, connection = admissions_hearing(ADMISSION), Connection()
    result(admissions.admit(b"pass", "label")).holders.add(connection)
    admissions.tick()
    assert connection.reason is None
    later = time.monotonic() + TRUST_SECONDS + 1
    monkeypatch.setattr(time, "monotonic", lambda: later)
    admissions.tick()
    assert "no current policy" in connection.reason and admissions.known(b"pass", "label") is None
    with pytest.raises(Unavailable):
        result(admissions.admit(b"pass", "label"))
