import pytest

from appliance.errors import Invalid
from appliance.git.survey import matcher
from daemons.control.git.grants import parse_rule_name


@pytest.mark.parametrize(
    ("kind", "written"),
    [
        *(("branch", each) for each in ("release/", "main,develop", "origin/main", "main develop", "", "!main")),
        *(("path", each) for each in ("*.{yml,yaml}", "infra\\prod", "!docs", "#x", "a\nb")),
    ],
)
def test_a_pattern_that_would_protect_nothing_is_refused(kind, written):
    with pytest.raises(Invalid):
        parse_rule_name(kind, written)


def test_patterns_mean_what_they_seem_to():
    assert parse_rule_name("branch", " refs/heads/release/*\r\n") == "release/*"
    at_the_top = matcher((parse_rule_name("unscanned", "./fixtures/"),), False)
    assert (at_the_top("fixtures/key"), at_the_top("src/fixtures/key")) == (True, False)
