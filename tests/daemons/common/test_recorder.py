import pytest
from twisted.internet.task import Clock

from appliance.audit.events import LookupFlood
from daemons.common.recorder import NOTE_DELAY_SECONDS, WAIT_SECONDS, Recorder


def event(count, chain="org_1"):
    return LookupFlood(chain=chain, count=count)


class Link:
    def __init__(self):
        self.clock = Clock()
        self.recorder = Recorder(self.clock)
        self.batches, self.outcomes = [], []

    def up(self):
        self.recorder.link_up(lambda append: self.batches.append([sent.count for sent in append.events]))

    def record(self, *arguments):
        self.recorder.record(event(*arguments), self.outcomes.append)


@pytest.fixture
def link():
    return Link()


def test_an_action_waits_for_its_own_batch_and_later_events_share_the_next(link):
    link.up()
    for number in (1, 2, 3):
        link.record(number)
    assert (link.batches, link.outcomes) == ([[1]], [])
    link.recorder.written({})
    assert (link.batches, link.outcomes) == ([[1], [2, 3]], [None])


def test_a_restart_of_the_audit_daemon_loses_nothing(link):
    link.recorder.note(event(1))
    link.record(2)
    link.up()
    link.recorder.link_down()
    link.recorder.note(event(3))
    link.up()
    link.recorder.written({})
    assert (link.batches[-1], link.outcomes) == ([1, 3, 2], [None])


@pytest.mark.parametrize("connected", [True, False])
def test_an_action_is_refused_once_when_the_record_does_not_answer(link, connected):
    if connected:
        link.up()
    link.record(1)
    link.clock.pump([0.5] * (2 * WAIT_SECONDS + 1))
    if connected:
        link.recorder.written({})
    assert link.outcomes == ["the audit daemon is not answering"]


def test_a_damaged_chain_refuses_only_its_own_and_its_notes_are_tried_again(link):
    link.recorder.note(event(1, "org_2"))
    link.record(2, "org_2")
    link.record(3)
    link.up()
    link.recorder.written({"org_2": "damaged"})
    assert link.outcomes == ["damaged", None]
    link.clock.pump([WAIT_SECONDS, NOTE_DELAY_SECONDS])
    assert link.batches == [[1, 2, 3], [1]]


def test_a_long_outages_backlog_goes_in_batches_and_in_order(link):
    for number in range(3000):
        link.recorder.note(event(number, "org_2" if number % 10 else "org_1"))
    link.clock.advance(NOTE_DELAY_SECONDS)
    link.up()
    while sum(map(len, link.batches)) < 3000:
        link.recorder.written({})
    sent = [number for batch in link.batches for number in batch]
    assert max(map(len, link.batches)) <= 1000 and sorted(sent) == list(range(3000))
    assert [number for number in sent if number % 10] == [number for number in range(3000) if number % 10]
