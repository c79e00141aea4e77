import json
import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.agent.markdown import Arriving
from appliance.agent.web.trees import Growing, trees

_BITS = ["\n", "\n\n", "word", " ", "  ", "- ", "1. ", "# ", "> ", "```", "**", "`", "|a|b|\n", "|-|-|\n", "---", "==="]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(_BITS), max_size=40))
def test_a_reply_that_is_cut_as_it_arrives_reads_as_the_whole_does(bits):
    arriving, parts = Arriving(), []
    for bit in bits:
        arriving.add(bit)
        parts.append(arriving.settle())
    assert "".join(parts) + arriving.tail == "".join(bits)
    assert [tree for part in [*parts, arriving.tail] for tree in trees(part)] == trees("".join(bits))


@pytest.mark.parametrize(
    "start, unit",
    [("", "some *words* "), ("```\n", "x = f(1)\n"), ("", "- an item of a list\n"), ("", "A short paragraph\n\n")],
)
def test_what_is_sent_grows_only_as_the_reply_does(start, unit):
    def sent(count):
        growing = Growing()
        return sum(len(json.dumps(growing.add(piece))) for piece in [start, *[unit * (100 // len(unit))] * count])

    assert sent(150) < 5 * sent(50)  # Sending all of it each time would make that nine.


@pytest.mark.parametrize("text", ["*" * 500 + "a" + "*" * 500, "> " * 500 + "a", "![" * 30 + "a" + "](x)" * 30])
def test_deep_nesting_can_still_be_sent(text):
    depth = deepest = 0
    for bracket in re.findall(r"[\[\]]", re.sub(r'"[^"]*"', "", msgspec.json.encode(trees(text)).decode())):
        deepest = max(deepest, depth := depth + (1 if bracket == "[" else -1))
    assert 1 < deepest < 100


@pytest.mark.parametrize(
    "text",
    [("|a" * 200 + "\n" + "|-" * 200 + "\n" + "b\n" * 200 + "\n"), f"[a]: http://{'x' * 1000}\n\n" + "[a] " * 500],
)
def test_a_short_reply_cannot_become_a_huge_page(text):
    assert len(text) <= len(json.dumps(trees(text))) < 3 * len(text)


def test_a_reply_that_is_costly_to_parse_is_shown_as_it_is():
    costly, ordinary = "![" * 90_000, "Some **words**, and `code`.\n\n" * 1500
    assert trees(costly) == [["pre", {"language": ""}, costly]]
    assert [tree[0] for tree in trees(ordinary)] == ["p"] * 1500
