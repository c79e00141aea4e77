from hypothesis import given
from hypothesis import strategies as st

from appliance.audit.backlog import Backlog
from appliance.audit.events import Lookup, LookupFlood
from appliance.audit.events.record import EventsLost
from appliance.audit.floods import BURST_EVENTS, EVENTS_PER_SECOND, Folder


def lookup(host, outcome="deny", chain="org_1"):
    return Lookup(chain=chain, outcome=outcome, host=host, query_type="A", rule="")


def fold(occurrences):
    written = []
    folder = Folder(written.append, LookupFlood(chain="org_1"), 0)
    for host, outcome, now in occurrences:
        if not folder.absorbs(host, outcome, now):
            folder.write(host, lookup(host, outcome))
    folder.flush()
    return written


def test_the_first_is_written_at_once_and_its_repeats_as_one():
    assert [(event.host, event.count) for event in fold([("a", "deny", 0)] * 500)] == [("a", 1), ("a", 499)]


def test_different_events_are_limited_and_the_rest_counted():
    flood = [(f"h{number}", "deny", 0) for number in range(BURST_EVENTS + 50)]
    a_second_later = [(f"later{number}", "deny", 1) for number in range(EVENTS_PER_SECOND + 1)]
    *named, rest = fold(flood + a_second_later)
    assert (len(named), type(rest), rest.count) == (BURST_EVENTS + EVENTS_PER_SECOND, LookupFlood, 51)


def test_a_flood_of_allowed_lookups_cannot_hide_a_refusal():
    flood = [(f"h{number}", "allow", 0) for number in range(2 * BURST_EVENTS)]
    assert "secret" in [getattr(event, "host", None) for event in fold([*flood, ("secret", "deny", 0)])]


@given(st.integers(0, 3000), st.integers(1, 1500))
def test_every_occurrence_is_counted_once(count, kinds):
    assert sum(event.count for event in fold((f"h{number % kinds}", "deny", 0) for number in range(count))) == count


def test_a_full_backlog_says_how_much_it_lost_and_spares_other_chains():
    backlog = Backlog(limit=2)
    for event in [*(lookup(host) for host in "abcde"), lookup("f", chain="org_2")]:
        backlog.add(event)
    *kept, lost = backlog.take()
    assert [event.host for event in kept] == ["a", "b", "f"]
    assert (type(lost), lost.chain, lost.count) == (EventsLost, "org_1", 3)
    assert backlog.take() == []
