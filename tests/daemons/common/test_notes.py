from appliance.audit.events.attach import FileMoved
from appliance.errors import Unavailable
from appliance.wire import audit
from daemons.common.notes import BATCH_EVENTS, Notes


def test_a_long_backlog_is_written_in_batches_once_each_and_in_order(monkeypatch):
    written, away = [], [False, True]

    def ask(request, patience):
        if len(request.events) > BATCH_EVENTS or (away and away.pop(0)):
            raise Unavailable("not now")
        written.extend(event.channel for event in request.events)
        return {}

    monkeypatch.setattr(audit, "ask", ask)
    notes, numbers = Notes(), list(range(3 * BATCH_EVENTS + 1))
    for number in numbers:
        notes.add(FileMoved(chain="org", connection="c", channel=number, path="x", bytes_in=0, bytes_out=0))
    notes.flush()
    assert written == numbers[:BATCH_EVENTS]
    notes.flush()
    assert written == numbers
