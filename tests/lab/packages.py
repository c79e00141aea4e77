"""Which Debian packages the lab holds. The product's lists are read from the product."""

import re

import yaml

from tests.lab.checkout import ROOT

# What a minimal cloud image has. The installer must fetch everything else.
BLANK_HOST = [
    *("systemd", "systemd-sysv", "dbus", "openssh-server", "sudo", "python3"),
    *("ca-certificates", "iproute2", "procps", "curl", "netbase"),
]
BASE_SYSTEM = ["?essential", "?priority(required)", "apt", "usrmerge", "usr-is-merged"]
PODMAN = ["podman", "runc", "netavark", "aardvark-dns", "iptables", "catatonit"]
PEERS = [
    *PODMAN,
    "squid",
    "haproxy",
    "dnsmasq-base",
    "unbound",
    "dnsperf",
    "nginx-light",
    "websockify",
    "rsyslog",
    "rsyslog-gnutls",
    "wrk",
]
TEST_TOOLS = [
    "hello",
    "iptables",
    "nftables",
    "ufw",
    "strace",
    "jq",
    "dnsutils",
    "tmux",
    "git",
    "socat",
    "rsync",
    "pebble",
    "knot",
]


def for_the_installer():
    script = (ROOT / "install.sh").read_text()
    bootstrap = re.search(r'^BOOTSTRAP_PACKAGES="(.*?)"', script, re.MULTILINE | re.DOTALL)[1].split()
    role = yaml.safe_load((ROOT / "roles/packages/vars/main.yml").read_text())
    return bootstrap + role["packages_needed"]


def for_the_image():
    return re.sub(r"#.*", "", (ROOT / "images/default/packages.txt").read_text()).split()


def systems():
    """Sets that are installed together. Each is resolved apart, since apt's choices depend on the set."""
    host = BLANK_HOST + for_the_installer()
    sets = [[], BLANK_HOST, host, host + PEERS + TEST_TOOLS, for_the_image()]
    return [sorted({*BASE_SYSTEM, *packages}) for packages in sets]
