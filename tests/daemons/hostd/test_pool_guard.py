from appliance.config import GIB, MIB
from daemons.hostd.pool_guard import to_pause

GROWTH = {"heavy": 200 * MIB, "light": 4096, "idle": 0}


def test_nobody_is_paused_while_there_is_room():
    assert to_pause(GROWTH, headroom=GIB, reserve=GIB) == []


def test_the_heaviest_writer_is_paused_first_and_every_writer_at_last():
    assert to_pause(GROWTH, headroom=GIB - 1, reserve=GIB) == ["heavy"]
    assert to_pause(GROWTH, headroom=GIB // 5, reserve=GIB) == ["light", "heavy"]


def test_many_moderate_writers_count_together():
    assert len(to_pause(dict.fromkeys(range(100), MIB), headroom=500 * MIB, reserve=GIB)) == 90
