"""A preview through the front door, beside nginx as a plain TLS proxy to the same server in the same workspace.

nginx has one worker, as the front door has one process, and authenticates nobody. It gets a link of its own into the
workspace, with no bridge and no firewall.
"""

import functools
import re
import time
from statistics import median
from urllib.parse import urlsplit

from tests.bench.measuring import Result, alternate
from tests.e2e.driving import Org, Workspace, eventually
from tests.e2e.web_driving import Person, read_until, start

PEER, INSIDE = "10.80.0.1", "10.80.0.2"
HOME = "/var/lib/containers/frontdoor-peer"
SECONDS, ROUNDS, CONNECTIONS, BULK_MB, KEYSTROKES = 2, 7, 32, 1000, 500
BROWSER = [
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/156.0.0.0 Safari/537.36",
    *("Accept: */*", "Accept-Encoding: gzip, deflate, br, zstd", "Accept-Language: en-GB,en;q=0.9"),
    *("Sec-Fetch-Site: same-origin", "Sec-Fetch-Mode: cors", "Sec-Fetch-Dest: script"),
]
ORIGIN = """
pid nginx.pid; error_log errors; events {}
http { access_log off; sendfile on; keepalive_requests 100000000; server { listen 3000; root site; } }
"""
PROXY = f"""
pid {HOME}/pid; error_log {HOME}/errors; worker_processes 1; events {{}}
http {{
    access_log off; keepalive_requests 100000000;
    upstream site {{ server {INSIDE}:3000; keepalive 64; keepalive_requests 100000000; }}
    server {{
        listen 9443 ssl; ssl_protocols TLSv1.3;
        ssl_certificate {HOME}/server.pem; ssl_certificate_key {HOME}/server.pem;
        location / {{
            proxy_pass http://site; proxy_http_version 1.1; proxy_set_header Connection "";
            proxy_max_temp_file_size 0; proxy_buffer_size 256k; proxy_buffers 4 256k;
        }}
    }}
}}
"""
ECHOING = ["sh", "-c", "stty raw -echo; echo up; cat"]
DIRECT_ECHO = f"""
import os, statistics, time
from appliance.wire import commands, hostd
request = hostd.Exec(os.environ["WORKSPACE"], "operator", {ECHOING}, {{}}, (24, 80))
with commands.Command(request) as command:
    (terminal,), taken = command.streams, []
    os.read(terminal, 100)
    for _ in range({KEYSTROKES}):
        time.sleep(0.002)
        began = time.perf_counter()
        os.write(terminal, b"x")
        os.read(terminal, 100)
        taken.append(time.perf_counter() - began)
print(statistics.median(taken) * 1000)
"""


class Stage:
    def __init__(self, lab):
        self.lab, org = lab, Org(lab)
        self.owner = Person.invited(org, "owner@bench.test")
        workspace = self.workspace = Workspace(org, self.owner.api("POST", "orgs/-/workspaces", {"name": "site"}))
        install = "apt-get update -qq && apt-get install -qq --no-install-recommends --download-only nginx-light"
        unpack = "dpkg --extract /var/cache/apt/archives/nginx_*.deb"
        workspace.run(f"{install} && {unpack} /", root=True, timeout=300)
        workspace.run(
            f"mkdir site; head -c 1024 /dev/urandom >site/small; truncate -s {BULK_MB}MB site/large; cat >nginx.conf;"
            "sudo install -d -o dev /var/lib/nginx; /usr/sbin/nginx -p $HOME -c nginx.conf -e errors >/dev/null 2>&1",
            stdin=ORIGIN.encode(),
        )
        lab.put(f"{HOME}/nginx.conf", PROXY)
        lab.run(
            f"""set -e
            {install}; {unpack} {HOME}; apt-get install -qq --no-install-recommends wrk; mkdir -p /var/lib/nginx
            openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -subj /O=Peer \\
                >{HOME}/server.pem
            ip link add front-peer type veth peer name front-peer netns {workspace.init_pid}
            ip address add {PEER}/30 dev front-peer; ip link set front-peer up
            nsenter -t {workspace.init_pid} -n sh -ec \\
                'ip address add {INSIDE}/30 dev front-peer; ip link set front-peer up'
            systemd-run --unit bench-front-peer \\
                {HOME}/usr/sbin/nginx -e {HOME}/errors -c {HOME}/nginx.conf -g 'daemon off;'
            """,
            timeout=300,
        )
        self.peer = "nginx " + lab.run(f"{HOME}/usr/sbin/nginx -v").stderr.strip().rpartition("/")[2]
        ours = self.owner.api("GET", "orgs/-/workspaces/site/ports/3000")["url"]
        eventually(lambda: self.owner.get(f"{ours}small").status == 200)
        self.urls = [ours, f"https://{urlsplit(ours).hostname}:9443/"]
        self.headers = " ".join(
            f"-H '{line}'" for line in [*BROWSER, f"Cookie: {self.owner.headers_for(ours)['Cookie']}"]
        )

    def rate(self, url):
        said = self.lab.run(f"wrk -t1 -c{CONNECTIONS} -d{SECONDS}s {self.headers} {url}small").stdout
        assert "Non-2xx" not in said and "Socket errors" not in said, said
        return float(re.search(r"Requests/sec:\s+(\S+)", said)[1])

    def bulk(self, url):
        said = self.lab.run(
            f"curl -fsSk -o /dev/null -w '%{{size_download}} %{{time_total}}' {self.headers} {url}large"
        )
        size, seconds = map(float, said.stdout.split())
        assert size == BULK_MB * 1e6
        return BULK_MB / seconds

    def echo(self):
        taken = []
        with self.owner.stream(self.workspace) as terminal:
            start(terminal, *ECHOING, terminal=[24, 80], keep=f"k{time.time_ns()}")
            read_until(terminal, b"up")
            for _ in range(KEYSTROKES):
                time.sleep(0.002)
                began = time.perf_counter()
                terminal.send(b"x")
                read_until(terminal, b"x")
                taken.append(time.perf_counter() - began)
        return median(taken) * 1000

    def direct_echo(self):
        python = f"WORKSPACE={self.workspace.id} /opt/appliance/current/bin/python"
        return float(self.lab.run(python, stdin=DIRECT_ECHO.encode()).stdout)


stage = functools.cache(Stage)


def beside_nginx(lab, measure, unit, goal):
    staged = stage(lab)
    samples = alternate(*(functools.partial(measure, staged, url) for url in staged.urls), rounds=ROUNDS)
    return Result(*samples, unit, staged.peer, goal, higher_is_better=True)


def terminal_echo(lab):
    ours, direct = alternate(stage(lab).echo, stage(lab).direct_echo, rounds=3)
    added = [each - median(direct) for each in ours]
    note = f"{median(ours):.2f} ms through the front door, {median(direct):.2f} ms on the terminal itself"
    return Result(added, [2.0], "ms added", "the goal", 1.0, note=note)


BENCHMARKS = {
    "frontdoor.rate": lambda lab: beside_nginx(lab, Stage.rate, "a second", 0.3),
    "frontdoor.bulk": lambda lab: beside_nginx(lab, Stage.bulk, "MB/s", 0.7),
    "frontdoor.echo": terminal_echo,
}
