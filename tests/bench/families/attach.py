"""SSH into a workspace, beside websockify in front of sshd: both over TLS, and through the same `appliance tunnel`.

The peer's sshd has the same cipher and key exchange as ours and no PAM, and runs its commands outside any container.
"""

import functools
import json
import time
from statistics import median

from appliance.cli.sign_in import SignIn
from appliance.cli.tunnel import token_key
from tests.bench.measuring import Result, alternate
from tests.e2e.driving import eventually
from tests.e2e.ssh_driving import Attached, install
from tests.lab.checkout import ROOT

SSHD_PORT, WEBSOCKIFY_PORT = 2222, 8022
PEER = SignIn(f"https://peer.localhost:{WEBSOCKIFY_PORT}", "dummy")
HOSTS = ("demo.appliance", "websockify", "sshd")
ECHO_LIMIT_MICROSECONDS = 1000

SERVERS = f"""
set -e
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=peer.localhost \
    -addext subjectAltName=DNS:peer.localhost -keyout /etc/bench-peer.key -out /etc/bench-peer.crt
mkdir -p /run/sshd
systemd-run --unit bench-sshd /usr/sbin/sshd -D -f /dev/null -o ListenAddress=127.0.0.1:{SSHD_PORT} -o UsePAM=no
systemd-run --unit bench-websockify websockify --ssl-only --cert /etc/bench-peer.crt --key /etc/bench-peer.key \
    127.0.0.1:{WEBSOCKIFY_PORT} 127.0.0.1:{SSHD_PORT}
"""
CLIENT = f"""
Host websockify sshd
    HostName 127.0.0.1
    Port {SSHD_PORT}
    Ciphers aes128-gcm@openssh.com
    KexAlgorithms curve25519-sha256
    IdentityFile ~/.ssh/id_ed25519
    StrictHostKeyChecking accept-new
Host websockify
    ProxyCommand /usr/local/bin/appliance tunnel demo
"""
ENVIRONMENTS = {
    "demo.appliance": "APPLIANCE_CA=/usr/local/share/ca-certificates/appliance.crt",
    "websockify": f"APPLIANCE_CA=/etc/bench-peer.crt APPLIANCE_URL={PEER.origin} APPLIANCE_TOKEN={PEER.token}",
    "sshd": "",
}


@functools.cache
def stage(lab):
    install(lab, "websockify")
    laptop = Attached(lab).laptop
    lab.run(f"{SERVERS}usermod --password '*' {laptop.user}")
    laptop.run(
        "ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519 && cp .ssh/id_ed25519.pub .ssh/authorized_keys"
        " && cat >>.ssh/config",
        stdin=CLIENT,
    )
    # websockify asks for no token, so the client is given one to reuse, as it reuses ours.
    kept = {token_key(PEER, None, "demo"): {"secret": "dummy", "made": time.time()}}
    laptop.run("cat >.config/appliance/attach-tokens.json", stdin=json.dumps(kept))
    laptop.run("cat >timer.py", stdin=(ROOT / "tests/bench/guest/ssh_timer.py").read_bytes())
    eventually(lambda: lab.run(f"ss -Hlt sport {WEBSOCKIFY_PORT}").stdout, 30)
    return laptop, "websockify " + lab.run("dpkg-query -Wf '${source:Upstream-Version}' websockify").stdout.split("+")[
        0
    ]


def sample(lab, mode, rounds):
    laptop, peer = stage(lab)

    def timed(host):
        return float(laptop.run(f"{ENVIRONMENTS[host]} python3 timer.py {mode} {host}").stdout)

    return *alternate(*(functools.partial(timed, host) for host in HOSTS), rounds=rounds), peer


def beside_websockify(mode, unit, goal, rounds, lab):
    ours, theirs, direct, peer = sample(lab, mode, rounds)
    note = f"direct sshd: {median(direct):.1f} {unit}"
    return Result(ours, theirs, unit, f"{peer} and sshd", goal, higher_is_better=unit == "MB/s", note=note)


def echo(lab):
    ours, theirs, direct, peer = sample(lab, "echo", rounds=5)
    added = [each - median(direct) for each in ours]
    note = f"added to direct sshd's {median(direct):.0f} µs; {peer} adds {median(theirs) - median(direct):.0f} µs"
    return Result(added, [ECHO_LIMIT_MICROSECONDS], "µs", "the limit", 1.0, note=note)


BENCHMARKS = {
    "attach.up": functools.partial(beside_websockify, "up", "MB/s", 1.3, 5),
    "attach.down": functools.partial(beside_websockify, "down", "MB/s", 1.0, 5),
    "attach.connect": functools.partial(beside_websockify, "connect", "ms", 1.0, 15),
    "attach.echo": echo,
}
