import re
import subprocess

import jinja2
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.config import Acme, Door, HostConfig, OwnCertificate
from appliance.door.fingerprint import fingerprint_of
from appliance.errors import Invalid
from appliance.install import welcome
from appliance.install.distribution import data_directory
from appliance.install.inventory import load_inventory
from appliance.install.settings import front_door

PUBLIC = "domain: dev.example.com\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("door") / "inventory.yaml"

    def read(text):
        file.write_text(text)
        return load_inventory(file).settings

    return read


@pytest.mark.parametrize(
    ("text", "door"),
    [
        ("{}", Door(listen=["127.0.0.1"], https_port=8443)),
        ("domain: localhost", Door()),
        ("domain: notlocalhost.example", Door(listen=["*"], https_port=443, http_port=80)),
        (PUBLIC + "door: {http_port: Off}", Door(listen=["*"], https_port=443)),
        (PUBLIC + "door: {listen: '[FD:0::5]', https-port: 44}", Door(listen=["fd::5"], https_port=44, http_port=80)),
        (PUBLIC + "door: {front_end: 10.0.0.5}", Door(listen=["*"], front_end=["10.0.0.5/32"])),
        (PUBLIC + "door: {front_end: 127.0.0.1, http_port: 8080}", Door(http_port=8080, front_end=["127.0.0.1/32"])),
    ],
)
def test_what_is_not_stated_of_the_door_follows_the_domain(read, text, door):
    assert front_door(read(text)) == door


def test_a_later_domain_moves_a_remembered_door(read):
    settings = msgspec.structs.replace(read("door: {http_port: off}"), domain="dev.example.com")
    assert front_door(settings) == Door(listen=["*"], https_port=443)


def test_the_tls_section_is_read_in_full(read):
    assert read("tls: {certificate: /a.pem}").tls == OwnCertificate("/a.pem", "/a.pem")
    acme = "tls: {acme: {email: A@b.example, server: 'https://CA.example/d/', dns: Route53, resolvers: 10.0.0.53}}"
    expected = Acme(email="a@b.example", server="https://ca.example/d/", dns="route53", resolvers=["10.0.0.53:53"])
    assert read(acme).tls == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("door: {listen: '10.0.0.5:443'}", "with no port"),
        ("door: {listen: ['*', 10.0.0.5]}", "list it alone"),
        ("door: {https_port: 65536}", "from 1 to 65535"),
        ("door: {front_end: 0.0.0.0/0}", "anyone's forwarded headers"),
        (PUBLIC + "door: {https_port: 80}", "are both 80"),
        ("tls: {certificate: cert.pem}", "whole path of a file on the host"),
        ("tls: {key: /key.pem}", "`certificate` is missing"),
        ("tls: {certificate: /a, acme: {email: a@b.example}}", "not both"),
        ("tls: {acme: {dns: route53}}", "`email` is missing"),
        ("tls: {acme: true}", "expected `key: value`"),
        ("tls: {acme: {email: a@b.example, dns: manual}}", "provider with an API"),
        ("tls: {acme: {email: a@b.example, server: 'http://ca.example/'}}", "like https://"),
        ("tls: {acme: {email: a@b.example}}", "no CA vouches for appliance.localhost"),
        (PUBLIC + "door: {http_port: off}\ntls: {acme: {email: a@b.example}}", "no way to prove"),
        ("domain: " + "a" * 60 + ".bcd" * 40, "no room"),
    ],
)
def test_a_door_that_cannot_work_is_refused(read, text, words):
    with pytest.raises(Invalid, match=re.escape(words)):
        front_door(read(text))


@given(st.ip_addresses(), st.integers(1, 65535))
def test_any_address_and_port_come_back_as_written(read, address, port):
    door = front_door(read(f"door: {{listen: '{address.exploded}', https_port: {port}}}"))
    assert (door.listen, door.ports) == ([str(address)], {"https": port})


def test_harden_opens_the_door_and_behind_a_front_end_only_to_that():
    template = jinja2.Template((data_directory() / "roles/harden/templates/inbound.j2").read_text(), trim_blocks=True)

    def opened(family, **door):
        rules = template.render(item=family, preflight_facts={"ssh_ports": []}, appliance={"door": door})
        return re.findall(r"APPLIANCE-IN (?:-s (\S+) )?-p tcp -m tcp --dport (\d+) -j RETURN", rules)

    assert opened("iptables", ports=[443, 80], front_end=[]) == [("", "443"), ("", "80")]
    assert opened("iptables", ports=[8443], front_end=["10.0.0.5/32"]) == [("10.0.0.5/32", "8443")]
    assert opened("ip6tables", ports=[8443], front_end=["10.0.0.5/32"]) == []


@pytest.mark.parametrize(
    ("login", "line"),
    [
        (welcome.stated_login("ops@vm.example.com:2222"), "-p 2222 ops@vm.example.com"),
        (welcome.stated_login("alias"), "alias"),
        (welcome.stated_login("root@[fd00::5]:22"), "root@fd00::5"),
        (welcome.connected_login("ada", "10.0.0.9 50000 10.0.0.5 22"), "ada@10.0.0.5"),
        (welcome.connected_login("ada", "11.0.0.9 50000 12.0.0.5 2200"), "-p 2200 ada@12.0.0.5"),
        (welcome.connected_login("ada", "11.0.0.9 50000 10.0.0.5 22"), "ada@THIS-SERVER"),
    ],
)
def test_the_ssh_line_is_the_operators_own_way_in(login, line):
    said = list(welcome.reaching(HostConfig(), login, None))
    assert said[0] == "The console is at https://appliance.localhost:8443"
    assert f"  ssh -L 8443:127.0.0.1:8443 {line}" in said


def test_a_public_domain_is_told_its_records_and_a_local_one_how_to_get_there():
    login, door = welcome.Login("ada", "12.0.0.5", 22), Door(listen=["*"], https_port=443, http_port=80)
    public = " ".join(welcome.reaching(HostConfig(domain="a.example", door=door), login, "12.0.0.5"))
    assert "a.example and *.a.example that lead to 12.0.0.5, and TCP 443 and 80" in public
    assert "ssh" not in public
    assert "`--domain 12-0-0-5.sslip.io`" in " ".join(welcome.reaching(HostConfig(), login, "12.0.0.5"))


def test_the_fingerprint_is_the_one_that_openssl_shows(certificate):
    shown = subprocess.check_output(
        ["openssl", "x509", "-noout", "-sha256", "-fingerprint"], input=certificate, text=True
    )
    assert fingerprint_of(certificate) == shown.strip().partition("=")[2]
