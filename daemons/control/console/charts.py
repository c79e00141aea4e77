"""The figures behind a chart of days."""

import math
from collections.abc import Mapping
from datetime import date, timedelta
from typing import NamedTuple


class Chart(NamedTuple):
    days: list[tuple[date, float]]
    top: float
    """A round figure that no day is above."""
    total: float


def _round_above(value: float, base: int) -> float:
    """It halves into a round figure too. With a base of 1024, it is round in kB, MB or GB."""
    unit: float = base ** math.floor(math.log(value, base))
    return unit * next(
        step for step in (1, 2, 4, 6, 10, 20, 40, 60, 100, 200, 400, 600, base, 2 * base) if step * unit >= value
    )


def daily(figures: Mapping[str, float], first: date, last: date, base: int = 1000) -> Chart:
    """`figures` is by ISO day, and leaves out those with nothing."""
    span = (first + timedelta(n) for n in range((last - first).days + 1))
    days = [(day, figures.get(day.isoformat(), 0)) for day in span]
    values = [value for _, value in days]
    return Chart(days, _round_above(max(values) or 1, base), sum(values))
