"""Single sign-on against oidc-provider, a certified implementation, in the lab's outside world."""

import os
import subprocess
from pathlib import Path
from urllib.parse import parse_qs, quote, urljoin, urlsplit

import pytest
from playwright.sync_api import expect

from tests.e2e.browsing import answer as answer_dialog
from tests.e2e.browsing import press
from tests.e2e.driving import Org
from tests.e2e.web_driving import CONSOLE, PASSWORD, Person, operator_call
from tests.lab import authority, cache, conda
from tests.lab.commands import call

PACKAGE, NODE = "oidc-provider@9.16.1", "nodejs=24.16.0"
ISSUER = "https://id.unlisted.test:8444"
SECRET = b"LABSECRET/with+signs%"
GROUPS = "--admins ops --members dev --auditors audit"


@pytest.fixture(scope="module")
def org(lab, tmp_path_factory):
    node, org, pem = conda.layer("node", [NODE]), Org(lab), tmp_path_factory.mktemp("sso") / "server.pem"

    def install(directory):
        call(
            "npm",
            "install",
            "--ignore-scripts",
            "--prefix",
            directory,
            PACKAGE,
            env=os.environ | {"PATH": f"{node}/bin:{os.environ['PATH']}"},
        )

    modules = cache.layer("oidc-provider", [PACKAGE], install)
    authority.issue(Path(lab.plan.authority), urlsplit(ISSUER).hostname, pem)
    words = [
        node / "bin/node",
        Path(__file__).parent / "guest/provider.mjs",
        modules,
        pem,
        ISSUER,
        f"{CONSOLE}/sso/{org.name}/callback",
    ]
    with subprocess.Popen(
        lab.outside_command(*words), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env={"PATH": os.defpath}
    ) as provider:
        try:
            assert b"ready\n" in provider.stdout
            org.cli("credential set sso", stdin=SECRET)
            assert (
                f"{CONSOLE}/sso/{org.name}/callback"
                in org.cli(f"sso set {ISSUER}/ --client-id appliance {GROUPS}").stdout
            )
            yield org
        finally:
            provider.kill()
    org.remove()


def callback(org, person, login):
    """The address that the provider sends the browser back to."""
    person.cookies.pop(urlsplit(ISSUER).hostname, None)
    url = (
        person.get(f"{CONSOLE}/sso/start?via={org.name}&next={quote('/v1/me?a=1&b=;')}").url + f"?login={quote(login)}"
    )
    while not url.startswith(CONSOLE):
        url = urljoin(url, person.request("GET", url).headers["Location"])
    return url


def arrive(org, login, person=None):
    person = person or Person(org.lab)
    return person, person.get(callback(org, person, login))


def test_groups_decide_the_role_at_each_sign_in(org):
    asked = parse_qs(
        urlsplit(Person(org.lab).request("GET", f"{CONSOLE}/sso/start?via={org.name}").headers["Location"]).query
    )
    assert asked["code_challenge_method"] == ["S256"]
    first, answer = arrive(org, "1|Ada@sso.test|dev,ops")
    assert answer.url == f"{CONSOLE}/v1/me?a=1&b=;"
    assert [answer.json[key] for key in ("email", "role", "name", "org")] == [
        "ada@sso.test",
        "admin",
        "Person 1",
        org.name,
    ]
    assert org.event("identity.signin", actor="ada@sso.test")["method"] == "single sign-on"
    arrive(org, "1|renamed@sso.test|dev")
    assert [first.api("GET", "me")[key] for key in ("email", "role")] == ["ada@sso.test", "member"]
    refused = arrive(org, "1|ada@sso.test|sales")[1]
    assert refused.status == 403 and b"none of the groups" in refused.body and first.call("GET", "me").status == 401


def test_a_browser_signs_in_by_the_button_and_an_operator_edits_the_groups(browser, org):
    page, members = browser.window(), f"/orgs/{org.name}/members"
    page.goto(members)
    page.get_by_role("link", name="Continue with id.unlisted.test").click()
    page.wait_for_url("**/interaction/*")
    page.goto(f"{page.url}?login={quote('9|ops@sso.test|ops')}")
    expect(page.get_by_role("row", name="ops@sso.test")).to_contain_text("single sign-on")

    right, before = f"orgs/{org.name}/members/ops@sso.test/rights/operator", org.json("sso show")
    operator_call(org.lab, "PUT", right, {"held": True})
    page.reload()
    for groups in (["audit", "Second Line"], ["audit"]):
        press(page, "Change")
        with page.expect_response(f"**{members}"):
            answer_dialog(page, "Save", {"Groups of auditors": "\n".join(groups) + "\n"})
        assert operator_call(org.lab, "GET", f"orgs/{org.name}/sso")[0]["groups"]["auditor"] == groups
    operator_call(org.lab, "PUT", right, {"held": False})
    assert org.json("sso show") == before


def test_an_address_alone_takes_no_account(org):
    Person.invited(org, "bo@sso.test")
    assert arrive(org, "2|bo@sso.test|dev|unverified")[1].status == 403
    assert arrive(org, "3|bo@sso.test|dev")[1].json["has_password"] is False
    assert Person(org.lab).call("POST", "sign-in", {"email": "bo@sso.test", "password": PASSWORD}).status == 401
    assert b"another person" in arrive(org, "4|bo@sso.test|dev")[1].body
    org.cli("member suspend bo@sso.test")
    assert b"suspended" in arrive(org, "3|bo@sso.test|dev")[1].body

    operator = Person.invited(org, "op@sso.test", "admin")
    operator_call(org.lab, "PUT", f"orgs/{org.name}/members/op@sso.test/rights/operator", {"held": True})
    assert arrive(org, "5|op@sso.test|ops")[1].status == 403
    assert (
        arrive(org, "5|op@sso.test|ops", operator)[1].json["has_password"]
        is arrive(org, "5|op@sso.test|ops")[1].json["operator"]
        is True
    )
    operator_call(org.lab, "PUT", "operators/op@sso.test/rights/operator", {"held": False})


def test_a_code_signs_in_only_the_browser_that_asked_for_it(org):
    one, other = Person(org.lab), Person(org.lab)
    ones, others = callback(org, one, "6|cy@sso.test|dev"), callback(org, other, "7|di@sso.test|dev")
    assert Person(org.lab).get(ones).status == other.get(ones).status == 403
    swapped = others.replace(*(parse_qs(urlsplit(url).query)["code"][0] for url in (others, ones)))
    assert b"invalid_grant" in other.get(swapped).body
    assert one.get(ones).json["email"] == "cy@sso.test"


def test_mistakes_in_the_settings_are_named_and_the_secret_goes_nowhere(org):
    for issuer, said in (("http://id.unlisted.test", "starts with https"), ("https://unlisted.test", "has status 404")):
        assert said in org.cli(f"sso set {issuer} --client-id x", check=False).stderr
    org.cli("credential set sso", stdin=b"LABSECRET-wrong")
    assert b"credential <code>sso</code>" in arrive(org, "8|ed@sso.test|dev")[1].body
    org.cli("credential set sso", stdin=SECRET)
    org.cli(f"sso set {ISSUER} --client-id appliance")
    assert b"not a member" in arrive(org, "8|ed@sso.test|dev")[1].body
    org.cli("member add ed@sso.test --role auditor")
    assert arrive(org, "8|ed@sso.test|ops")[1].json["role"] == "auditor"
    assert (
        org.lab.run("grep -rl LABSECRET /var/log/appliance /var/lib/appliance/{audit,control}", check=False).stdout
        == ""
    )
