from itertools import count

from tests.bench.measuring import WARM_UP_ROUNDS, Result, alternate
from tests.bench.runner import summary, table


def test_a_ratio_above_one_means_that_we_are_better():
    assert Result([10], [30], "ms", "peer", goal=1).ratio == 3
    assert Result([30], [10], "MB/s", "peer", goal=1, higher_is_better=True).ratio == 3


def test_sides_take_turns_at_going_first_and_warming_up_is_not_counted():
    tick = count(-2 * WARM_UP_ROUNDS).__next__
    assert alternate(tick, tick, rounds=3) == [[0, 3, 4], [1, 2, 5]]


def test_a_near_miss_is_reported_as_a_miss():
    results = {"near": Result([1000], [1999], "ms", "peer 1.0", goal=2.0)}
    assert summary(results) == {"near": {"ratio": 1.99, "goal": 2.0, "peer": "peer 1.0"}}
    assert "MISSED" in table(results)
