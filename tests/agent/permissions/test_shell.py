import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.agent.permissions.shell import floor
from appliance.agent.permissions.shell.syntax import parse
from tests.agent.permissions.bash_oracle import PIECES, Bash, line_from


@pytest.fixture(scope="module")
def bash(tmp_path_factory):
    return Bash(tmp_path_factory.mktemp("bash"))


@settings(max_examples=8 * settings().max_examples)
@given(seed=st.integers(0, 1 << 32))
def test_bash_runs_and_writes_nothing_that_the_parser_did_not_foresee(bash, seed):
    line = line_from(random.Random(seed))
    assert not bash.unforeseen(line), line


def test_the_comparison_sees_what_bash_does(bash):
    assert bash.run("aa 'b c' > f") == ([["aa", "b c"]], ["f"])
    assert bash.unforeseen("aa 'b c' | env bb > f") == []
    assert bash.unforeseen("echo bb > f; bash f") == [["bb"]]
    assert sum(not parse(line_from(random.Random(seed))).doubts for seed in range(100)) > 35


@pytest.mark.parametrize(
    "line",
    [
        "a\\\na", "aa\n\\bb", "aa \\ x", "aa\rbb", "aa `bb \\`cc\\``", "aa `bb` `cc`", "aa ${v:-`bb`}",
        'aa "${v#$(bb)}"', "aa <<E\n`bb`\nE", "aa <<-E\n\t$(bb)\n\tE", "aa <<E\nE\\\n\nbb\nE", "aa '<<E'\nbb\nE",
        "aa # <<E\nbb\nE", "aa $(bb <<'E'\nE)\ncc\nE\n)", "[ a > f ]", "[ a || bb ]", "aa | bb > f x", "!'aa'",
        "aa x2>&1", "v=$(aa)\\bb x", "aa 2>& -r", "{0 aa; }", "env =1 bb", "find . ${v}-exec bb {} \\;",
    ],
)  # fmt: skip
def test_lines_that_the_grammar_misreads(bash, line):
    assert not bash.unforeseen(line)


@given(st.lists(st.sampled_from([*PIECES, "env ", "git ", "-c ", "sh ", "rm ", "/", "find ", "uv run ", "\ud800"])))
def test_any_text_gets_an_answer(pieces):
    script = parse("".join(pieces))
    assert all(part.words for part in script.everything)
    assert floor.assess(script, "/w").kinds <= {"publish", "destructive"}


@pytest.mark.parametrize("unit", ["<<", "$(", "a;", "eval ", "env "])
def test_an_enormous_line_is_not_trusted(unit):
    assert parse(unit * (20_000 // len(unit)) + "a").hidden
