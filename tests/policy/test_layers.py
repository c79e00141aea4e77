from dataclasses import replace
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.errors import Forbidden, Invalid
from appliance.policy.layers import TRAITS, Layers
from appliance.policy.models import terms_of
from appliance.policy.settings import SETTINGS, parse_key

MODE, PROFILE = SETTINGS["egress.mode"], SETTINGS["profile"]
stated = st.fixed_dictionaries({}, optional={key: st.sampled_from(setting.values) for key, setting in SETTINGS.items()})


def test_the_defaults_are_guarded_and_deny_and_are_no_ceiling():
    assert [Layers().effective(key).value for key in ("profile", "egress.mode")] == ["guarded", "deny"]
    Layers().check_within_ceiling(MODE, "observe", for_member=False)
    assert Layers(organisation={"egress.mode": "observe"}).effective("egress.mode").value == "observe"


def test_a_pin_is_a_ceiling_that_leaves_stricter_choices_open():
    layers = Layers(pinned={"profile": "guarded"})
    layers.check_within_ceiling(PROFILE, "strict", for_member=False)
    for for_member in (False, True):
        with pytest.raises(Forbidden, match="the operator's inventory holds it at guarded"):
            layers.check_within_ceiling(PROFILE, "open", for_member)


def test_a_member_cannot_be_looser_than_the_organisation():
    Layers().check_within_ceiling(PROFILE, "strict", for_member=True)
    with pytest.raises(Forbidden, match="the organisation holds it at guarded"):
        Layers().check_within_ceiling(PROFILE, "metered", for_member=True)


def test_the_strict_profile_overrides_observe_and_says_so():
    layers = Layers(organisation={"egress.mode": "observe"}, member={"profile": "strict"})
    assert (layers.effective("egress.mode").value, layers.trait("sudo")) == ("deny", "no")
    with pytest.raises(Forbidden, match="the strict profile, set by the member's policy"):
        layers.check_within_ceiling(MODE, "observe", for_member=True)


def test_guarded_under_metered_keeps_the_strictest_of_each():
    layers = Layers(organisation={"profile": "metered"}, member={"profile": "guarded"})
    assert (layers.trait("model_budget"), layers.trait("github_token")) == ("required", "never")


@given(stated, stated, stated)
def test_no_lower_layer_ever_loosens_anything(pinned, organisation, member):
    whole, above = Layers(pinned, organisation, member), Layers(pinned, organisation)
    assert not whole.looser_than(above)
    for name, values in TRAITS.items():
        assert values.index(whole.trait(name)) >= values.index(above.trait(name))
    for key, value in pinned.items():
        assert SETTINGS[key].stricter(whole.effective(key).value, value) == whole.effective(key).value


patterns = st.lists(st.sampled_from(["a/x", "a/x*", "a/xy", "a/*", "b/x", "x*", "y", "*", "a/x/y"]), min_size=1)


@given(patterns, patterns)
def test_two_lists_of_models_leave_exactly_what_both_allow(upper, lower):
    def allowed(layers):
        terms, names = terms_of(layers, []), product("ab", ["x", "XY", "y", "z", "x/y"])
        return {name for name in names if not terms.objection(name[0], [name[1]], {}, True)}

    first, second = ({"model.allow": SETTINGS["model.allow"].parse(" ".join(each))} for each in (upper, lower))
    assert allowed(Layers(first, second)) == allowed(Layers(first)) & allowed(Layers(second))


def test_a_list_that_overlaps_the_one_above_is_refused_with_that_layer():
    tools, layers = SETTINGS["model.provider_tools"], Layers(member={"model.provider_tools": "fetch,search"})
    layers = replace(layers, organisation={tools.key: "all"})
    layers.check_within_ceiling(tools, "search", for_member=True, for_workspace=True)
    with pytest.raises(Forbidden, match="the member's policy holds it at search"):
        layers.check_within_ceiling(tools, tools.parse("Search, MCP"), for_member=True, for_workspace=True)


@pytest.mark.parametrize(
    ("key", "text"),
    [("allow", ""), ("allow", "gpt-*-mini"), ("allow", "all,gpt-5"), ("provider_tools", "serch"), ("budget_usd", "-1")],
)
def test_a_bad_model_setting_is_refused(key, text):
    with pytest.raises(Invalid):
        SETTINGS[f"model.{key}"].parse(text)


def test_a_mistyped_key_or_value_gets_the_nearest():
    assert parse_key(" Egress.Mode").parse("OBSERVE ") == "observe"
    with pytest.raises(Invalid, match=r"did you mean egress\.mode"):
        parse_key("egres.mode")
    with pytest.raises(Invalid, match="did you mean observe"):
        MODE.parse("obsrve")
