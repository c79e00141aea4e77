from appliance.config import GIB, MIB
from daemons.hostd.pool_guard import to_pause

GROWTH = {"heavy": MIB, "moderate": MIB, "light": 4096, "finished": 0}
SPENT = {"heavy": 200 * MIB, "moderate": 50 * MIB, "light": MIB, "finished": 300 * MIB}


def test_writers_are_paused_by_what_they_have_used_however_slowly_and_the_light_ones_last():
    paused = [to_pause(GROWTH, SPENT, headroom, GIB) for headroom in (GIB - 1, GIB // 3, GIB // 5)]
    assert paused == [["heavy"], ["heavy", "moderate"], ["heavy", "moderate", "light"]]
