"""A release is judged and recorded by whichever address leads to it."""

import pytest

from appliance.audit.events.packages import PackageFetched
from tests.lab.addresses import NPM, PYPI_FILES
from tests.lab.registries.stock import npm_path

TARBALL = f"https://{NPM}{npm_path('lib', '2.0.0')}"


def fetched(rig):
    return [f"{each.package}@{each.version}" for each in rig.record.of(PackageFetched)]


@pytest.mark.parametrize("rule", [{"blocks": ["lib@2.0.0"]}, {"min_age": "7d"}])
@pytest.mark.parametrize("alias", ["/newest/lib", "/lib/-/lib-latest.tgz"])
def test_a_redirect_that_is_followed_on_the_host_hides_no_release(rig, alias, rule):
    content = rig.stock.npm("lib", {"2.0.0": 1})["2.0.0"]
    rig.stock.place(NPM + alias, location=f"{TARBALL}?signature=1")
    assert rig.ask(f"https://{NPM}{alias}").body == content
    assert "lib@2.0.0" in fetched(rig)
    rig.set_policy(**rule)
    assert rig.ask(f"https://{NPM}{alias}").status == 403


def test_a_store_behind_a_redirect_is_not_taken_for_a_second_release(rig):
    content = rig.stock.npm("lib", {"2.0.0": 9})["2.0.0"]
    rig.stock.place(TARBALL[8:], location=f"https://{PYPI_FILES}/lib-2.0.0.tgz")
    rig.stock.place(f"{PYPI_FILES}/lib-2.0.0.tgz", content)
    rig.set_policy(min_age="7d")
    assert (rig.ask(TARBALL).body, fetched(rig)) == (content, ["lib@2.0.0"])


def test_a_mirrors_own_store_is_judged_too(rig):
    stored = f"{NPM}/packages/@a/lib/2.0.0/lib-2.0.0.tgz"
    rig.stock.place(stored, b"content")
    assert (rig.ask(f"https://{stored}").body, fetched(rig)) == (b"content", ["@a/lib@2.0.0"])
    rig.set_policy(blocks=["@a/lib@2.0.0"])
    assert rig.ask(f"https://{stored}").status == 403
