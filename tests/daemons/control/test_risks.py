"""No path switches on a risky value without an acceptance on the record."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.audit.events import RiskAccepted
from appliance.config import PinnedOrganisation
from appliance.errors import Forbidden, Invalid, Unavailable
from appliance.install.inventory import load_inventory
from appliance.policy.layers import Layers
from appliance.policy.risks import RISKS, Unaccepted
from appliance.policy.settings import SETTINGS
from tests.daemons.control.test_services import OPERATOR, Host

KEY = "attach.enabled"


def acceptances(host):
    host.context.journal.flush()
    return [(event.actor, event.key, event.value) for event in host.recorded if isinstance(event, RiskAccepted)]


def is_on(host, member=None):
    return host.context.policies.layers(host.org, member and member.id).effective(KEY).value == "true"


def test_the_value_is_refused_until_its_risk_is_accepted_and_recorded(tmp_path):
    host = Host(tmp_path)
    with pytest.raises(Unaccepted, match="past the file-transfer rule") as refused:
        host.app.settings.change(OPERATOR, host.org, None, KEY, " TRUE ")
    assert refused.value.details == {"needs": "accept_risk"}
    host.audit_is_up = False
    with pytest.raises(Unavailable):
        host.app.settings.change(OPERATOR, host.org, None, KEY, "true", accept_risk=True)
    host.audit_is_up = True
    assert not is_on(host)
    host.app.settings.change(host.actor("ann@a.test"), host.org, None, KEY, "true", accept_risk=True)
    assert is_on(host)
    assert acceptances(host) == [("ann@a.test", KEY, "true")]


def test_no_default_or_profile_is_risky():
    for risk in RISKS:
        assert risk.value in SETTINGS[risk.key].values
        for profile in SETTINGS["profile"].values:
            assert Layers({"profile": profile}).effective(risk.key).value != risk.value


CHANGES = st.sampled_from([(KEY, "true"), (KEY, "false"), (KEY, None), ("profile", "strict"), ("profile", None)])


@given(st.lists(st.tuples(CHANGES, st.booleans(), st.booleans()), max_size=8))
def test_it_is_never_on_without_an_acceptance(tmp_path_factory, steps):
    host = Host(tmp_path_factory.mktemp("risk"))
    member = host.context.directory.member("acme", "cy@a.test")
    for (key, value), for_member, accept in steps:
        with suppress(Unaccepted, Forbidden):
            host.app.settings.change(OPERATOR, host.org, member if for_member else None, key, value, None, accept)
        assert acceptances(host) or not (is_on(host) or is_on(host, member))
    assert any(accept for *_, accept in steps) or not acceptances(host)


def test_a_pin_needs_its_acceptance_which_is_recorded_once(tmp_path):
    file = tmp_path / "inventory.yaml"
    file.write_text("organisations:\n- name: acme\n  policy: {attach: {enabled: true}}\n")
    with pytest.raises(Invalid, match=r"file-transfer rule.*accept_risk: \[attach.enabled\]"):
        load_inventory(file)
    file.write_text(file.read_text() + "  accept_risk: [attach.enabled]\n")
    load_inventory(file)
    host = Host(tmp_path)
    for _ in range(2):
        host.start(PinnedOrganisation(name="acme", policy={KEY: "true"}))
    assert is_on(host)
    assert acceptances(host) == [("inventory", KEY, "true")]
