"""Pure classification: nothing here opens a socket."""

from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.policy.destinations import Destinations, classify

OWN = {"93.184.216.7", "10.0.0.2"}


def objection(address, host="a.test", **network):
    return Destinations(network.get("private_destinations", []), network.get("private_hosts", [])).objection(
        host, address, OWN
    )


@pytest.mark.parametrize(
    ("address", "kind"),
    [("127.8.0.1", "loopback"), ("::1", "loopback"), ("169.254.169.254", "link-local"), ("fe80::1", "link-local"),
     ("10.1.1.1", "private"), ("172.31.0.1", "private"), ("192.168.0.1", "private"), ("100.64.0.1", "private"),
     ("fd12::1", "private"), ("93.184.216.7", "own"), ("168.63.129.16", "metadata"), ("fd00:ec2::254", "metadata"),
     ("::ffff:8.8.8.8", "embedded"), ("64:ff9b::a00:1", "embedded"), ("2002:a00:1::", "embedded"),
     ("2001:0:a00:1::", "embedded"), ("::10.0.0.1", "embedded"), ("198.18.0.1", "reserved")],
)  # fmt: skip
def test_special_addresses_need_the_operators_grant(address, kind):
    assert kind in objection(address)
    assert objection(address, private_destinations=[address]) is None


@pytest.mark.parametrize("address", ["93.184.216.34", "172.32.0.1", "2606:2800:220:1::1"])
def test_ordinary_addresses_need_none(address):
    assert objection(address) is None


def test_a_range_opens_private_addresses_but_never_this_host_or_its_cloud():
    everything = {"private_destinations": ["0.0.0.0/0", "::/0"]}
    assert objection("10.0.0.3", **everything) is None
    for address in ("10.0.0.2", "127.0.0.1", "169.254.169.254", "100.100.100.200", "0.0.0.0", "224.0.0.1", "::"):
        assert objection(address, **everything)


def test_a_mirror_may_be_private_under_its_own_name_only():
    mirror = {"private_hosts": ["mirror.test"]}
    assert objection("10.0.0.3", "mirror.test", **mirror) is None
    assert objection("10.0.0.3", "other.test", **mirror)
    assert objection("127.0.0.1", "mirror.test", **mirror)


@given(
    st.ip_addresses()
    | st.sampled_from(["192.0.0.0/16", "172.0.0.0/8", "2001::/16"]).flatmap(lambda n: st.ip_addresses(network=n))
)
def test_nothing_that_the_standard_library_calls_special_passes(address):
    if classify(address) is None:
        assert ip_address(address).is_global
        assert not address.is_multicast
