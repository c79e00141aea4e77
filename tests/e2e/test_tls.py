"""The front door's certificates from elsewhere: the operator's own, and ACME from pebble, proved through Knot."""

import json
import ssl
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.e2e.driving import daemon_pid, eventually, supervise
from tests.e2e.web_driving import CONSOLE, dial, secured
from tests.issuing import issue
from tests.lab import addresses, authority

DOMAIN = addresses.APPLIANCE_DOMAIN
EDITOR = f"https://code-{'0' * 20}.{DOMAIN}"
SECONDS = 60
TSIG = "LABSECRETLABSECRETLABSECRETLABSECRETLABSECQ="
ACME = "acme: {email: ops@acme.test, server: 'https://localhost:14000/dir'%s}"
BY_DNS = ACME % f", dns: rfc2136, secrets: /root/tls/dns.env, resolvers: {addresses.HOST}"

# The installer's own step, without the half minute that the others take.
CONFIGURE = """/opt/appliance/current/bin/python -I -c '
from pathlib import Path
from appliance.config import load_config
from appliance.install.configure import Request, configure
from appliance.install.host.outcome import report
from appliance.install.inventory import load_inventory
settings = load_inventory(Path("/root/tls/inventory.yaml")).settings
report(lambda: configure(Request(settings, load_config().pool_bytes, check=False)))'"""
KNOT = f"""
server:
  listen: {addresses.HOST}@53
  rundir: /root/tls
database:
  storage: /root/tls
key:
  - id: acme
    algorithm: hmac-sha256
    secret: {TSIG}
acl:
  - id: update
    key: acme
    action: update
zone:
  - domain: {DOMAIN}
    file: /root/tls/zone
    acl: update
"""
ZONE = f"$TTL 1\n@ SOA @ ops 1 1 1 1 1\n@ NS @\n@ A {addresses.HOST}\n"
SECRETS = f"""
RFC2136_NAMESERVER={addresses.HOST}
RFC2136_TSIG_ALGORITHM=hmac-sha256.
RFC2136_TSIG_KEY=acme
RFC2136_TSIG_SECRET={TSIG}
RFC2136_POLLING_INTERVAL=1
RFC2136_SEQUENCE_INTERVAL=1
"""


@pytest.fixture
def configure(lab):
    def apply(tls):
        lab.run("(cat /root/inventory.yaml; cat) > /root/tls/inventory.yaml", stdin=f"tls: {{{tls}}}\n")
        done = lab.run(CONFIGURE, check=False)
        if not done.returncode:
            supervise(lab, "restart", "hostd")
            lab.wait_until_healthy()
        return done

    lab.run("mkdir -p /root/tls && cp -a /etc/appliance/{config.json,settings.json,ca-bundle.crt} /root/tls")
    yield apply
    lab.run("mv /root/tls/{config.json,settings.json,ca-bundle.crt} /etc/appliance")
    supervise(lab, "restart", "hostd")
    lab.run("rm -rf /root/tls /var/lib/appliance/{acme/*,keys/own-*,keys/acme-*}")
    eventually(lambda: by_local_ca(lab, CONSOLE), SECONDS)
    lab.wait_until_healthy()


@pytest.fixture
def pebble(lab, configure, tmp_path):
    """Starts the CA and the domain's name server, and returns the CA's root."""

    def start(life_seconds):
        authority.issue(Path(lab.plan.authority), "localhost", tmp_path / "pebble.pem")
        listening = {"listenAddress": "127.0.0.1:14000", "managementListenAddress": "127.0.0.1:15000"}
        keys = dict.fromkeys(("certificate", "privateKey"), "/root/tls/pebble.pem")
        settings = listening | keys | {"httpPort": 80, "certificateValidityPeriod": life_seconds}
        files = {"pebble.json": json.dumps({"pebble": settings}), "knot.conf": KNOT, "zone": ZONE, "dns.env": SECRETS}
        for name, content in (files | {"pebble.pem": (tmp_path / "pebble.pem").read_text()}).items():
            lab.put(f"/root/tls/{name}", content, mode=0o600)
        return lab.run(
            f"""
            set -e
            systemctl mask --quiet knot
            {{ apt-get update -qq && apt-get install -qq --no-install-recommends lego pebble knot; }} >&2
            systemd-run --quiet --collect --unit test-knot knotd --config /root/tls/knot.conf
            systemd-run --quiet --collect --unit test-pebble -E PEBBLE_VA_NOSLEEP=1 -E PEBBLE_WFE_NONCEREJECT=0 \
                -E PEBBLE_AUTHZREUSE=100 pebble -config /root/tls/pebble.json -dnsserver {addresses.HOST}:53
            curl -fsS --retry 20 --retry-connrefused --retry-delay 1 https://localhost:15000/roots/0
            """
        ).stdout

    yield start
    lab.run("systemctl stop test-pebble test-knot")


def serial(lab, url, root):
    """Of the certificate that is shown, if a client that trusts only this root takes it."""
    context = ssl.create_default_context(cadata=root)
    with suppress(ssl.SSLError), context.wrap_socket(dial(lab, url), server_hostname=urlsplit(url).hostname) as shown:
        return int(shown.getpeercert()["serialNumber"], 16)
    return None


def by_local_ca(lab, url):
    with suppress(ssl.SSLError), secured(lab, url):
        return True
    return False


def warnings(lab):
    status = json.loads(lab.run("appliance status --json").stdout)
    return [each for each in status["warnings"] if "certificate" in each]


def offers_local_ca(lab):
    fetch = "curl -sf --unix-socket /run/appliance/control/operator.sock http://api/v1/ca.crt"
    return "BEGIN CERTIFICATE" in lab.run(fetch, check=False).stdout


def pids(lab):
    return daemon_pid(lab, "hostd"), daemon_pid(lab, "frontdoor")


def test_the_operators_certificate_is_checked_served_and_renewed_with_no_restart(lab, configure):
    ca = issue()
    root, (first, second) = ca.pem.decode(), (issue(DOMAIN, f"*.{DOMAIN}", by=ca) for _ in range(2))
    own = "certificate: /root/tls/chain.pem, key: /root/tls/key.pem"
    lab.put("/root/tls/chain.pem", first.pem)
    lab.put("/root/tls/key.pem", second.key, mode=0o600)
    assert "key.pem is not the key of a certificate in /root/tls/chain.pem" in configure(own).stderr
    assert "chain.pem" not in lab.run("cat /etc/appliance/config.json").stdout

    lab.put("/root/tls/key.pem", first.key, mode=0o600)
    assert configure(own).returncode == 0
    eventually(lambda: serial(lab, CONSOLE, root), SECONDS)
    assert serial(lab, EDITOR, root) == first.certificate.serial_number
    before = pids(lab)

    lab.put("/root/tls/chain.pem", second.pem)
    assert not offers_local_ca(lab)
    [warning] = eventually(lambda: warnings(lab), SECONDS)
    assert "is not the key" in warning and "The last good one serves until" in warning
    assert serial(lab, CONSOLE, root) == first.certificate.serial_number

    lab.put("/root/tls/key.pem", second.key, mode=0o600)
    eventually(lambda: serial(lab, CONSOLE, root) == second.certificate.serial_number, SECONDS)
    assert (warnings(lab), pids(lab)) == ([], before)


def test_acme_by_http_covers_the_console_and_renews_with_no_restart(lab, configure, pebble):
    root = pebble(life_seconds=12)
    assert configure(ACME % "").returncode == 0
    before = pids(lab)
    first = eventually(lambda: serial(lab, CONSOLE, root), SECONDS)
    assert by_local_ca(lab, EDITOR) and offers_local_ca(lab)
    eventually(lambda: serial(lab, CONSOLE, root) not in (first, None), SECONDS)
    assert pids(lab) == before
    assert lab.run("stat -c '%a %U' /var/lib/appliance/acme/certificates/*.pem").stdout == "600 appliance-acme\n"


def test_acme_by_dns_covers_every_origin_and_its_secret_stays_roots(lab, configure, pebble):
    root = pebble(life_seconds=3600)
    lab.run("chmod 644 /root/tls/dns.env")
    assert "is not root's alone" in configure(BY_DNS).stderr
    lab.run("chmod 600 /root/tls/dns.env")
    assert configure(BY_DNS).returncode == 0
    assert eventually(lambda: serial(lab, EDITOR, root), SECONDS) == serial(lab, CONSOLE, root)
    assert (warnings(lab), offers_local_ca(lab)) == ([], False)
    places = (
        "/root/tls/dns.env /etc/appliance /var/log/appliance /var/lib/appliance/{acme,keys,audit} /run/appliance/acme"
    )
    assert lab.run(f"grep -rlF {TSIG} {places}").stdout == "/root/tls/dns.env\n"


@pytest.mark.long
def test_a_failed_order_is_explained_while_the_local_ca_serves(lab, configure, pebble):
    pebble(life_seconds=3600)
    lab.run("sed -i s/LABSECRETLAB/WRONGSECRETX/ /root/tls/dns.env")
    assert configure(BY_DNS).returncode == 0
    said = lab.run("/opt/appliance/current/bin/python -I -m appliance.install.welcome localhost").stdout
    [warning] = warnings(lab)
    assert "lego failed" in warning and "rfc2136" in warning and "the local CA serves" in warning
    assert f"Warning: {warning}" in json.loads(said)["notes"]
    assert by_local_ca(lab, CONSOLE)
