"""The model proxy's origin and peers. Each side is one process, and reaches the same TLS origin on kept connections."""

import atexit
import functools
import json
import subprocess
import tempfile
from pathlib import Path

from appliance.addresses import BROKER_ADDRESS, MODEL_PORT
from tests.bench import conversations
from tests.bench.peers import LOGS, PEERS_ADDRESS, Side, stage
from tests.e2e.driving import eventually
from tests.lab import authority, cache, checkout
from tests.lab.addresses import OUTSIDE
from tests.lab.commands import call
from tests.lab.outside.services.models import anthropic
from tests.lab.outside.services.models.script import Script

LITELLM = "1.108.22"
ORIGIN_PORT, DIRECT_PORT, NGINX_PORT, LITELLM_PORT = 8446, 8447, 8448, 8449
PEERS_KEY = "sk-benchmark-0123456789abcdef"
POLICY = {
    "model.allow": "origin/claude-*,anthropic/*",
    "model.budget_usd": 100_000,
    "model.calls_per_minute": 10_000_000,
    "model.tokens_per_minute": 100_000_000_000,
}

NGINX = f"""
daemon off;
master_process off;
pid /run/bench-nginx.pid;
error_log {LOGS}/nginx.errors;
events {{ worker_connections 4096; }}
http {{
    access_log {LOGS}/nginx.log;
    client_max_body_size 32m;
    client_body_buffer_size 256k;
    keepalive_requests 10000000;
    upstream origin {{ server {OUTSIDE}:{ORIGIN_PORT}; keepalive 64; keepalive_requests 10000000; }}
    server {{
        listen {PEERS_ADDRESS}:{NGINX_PORT};
        location / {{
            proxy_pass https://origin;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_set_header x-api-key sk-LABSECRET-bench;
            proxy_buffering off;
        }}
    }}
}}
"""
# With no database it keeps no budget and no record, which favours it.
LITELLM_SETTINGS = {
    "model_list": [
        {
            "model_name": conversations.CLAUDE,
            "litellm_params": {
                "model": f"anthropic/{conversations.CLAUDE}",
                "api_base": f"https://{OUTSIDE}:{ORIGIN_PORT}",
                "api_key": "sk-LABSECRET-bench",
            },
        }
    ],
    "litellm_settings": {"ssl_verify": False, "telemetry": False},
    "general_settings": {"master_key": PEERS_KEY},
}
# What Claude Code sends beside its key.
HEADERS = {
    "Accept": "application/json",
    "Content-Type": "application/json",
    "User-Agent": "claude-cli/2.1.358 (external, cli)",
    "X-Claude-Code-Session-Id": "fe6ea7ae-e652-4311-9c44-71fcfa33fea5",
    **{f"X-Stainless-{name}": "0" for name in ("Arch", "Lang", "OS", "Package-Version", "Retry-Count", "Runtime")},
    "anthropic-beta": "claude-code-20250219,interleaved-thinking-2025-05-14,context-management-2025-06-27",
    "anthropic-version": "2023-06-01",
    "x-app": "cli",
    "Connection": "keep-alive",
    "Accept-Encoding": "gzip, deflate, br, zstd",
}


def _litellm_layer():
    def build(directory):
        install = ("/usr/bin/python3", "-m", "pip", "install", "--target", directory)
        call(*install, f"litellm[proxy]=={LITELLM}")

    return cache.layer("litellm", LITELLM, build)


def _reply():
    script = Script({"model": conversations.CLAUDE, "stream": True, "says": "lab:words=4"}, "")
    events = "".join(f"event: {name}\ndata: {json.dumps(data)}\n\n" for name, data, _ in anthropic.messages(script))
    head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nrequest-id: req_1\r\ntransfer-encoding: chunked"
    return f"{head}\r\n\r\n{len(events):x}\r\n{events}\r\n0\r\n\r\n"


class ModelStage:
    def __init__(self, lab):
        self.lab, self._stage = lab, stage(lab)
        self.org, self.workspace = self._stage.org, self._stage.workspace
        self._scratch = tempfile.TemporaryDirectory()
        self._folder = folder = Path(self._scratch.name)
        program, reply, pem = folder / "model_load", folder / "reply", folder / "origin.pem"
        call(checkout.ROOT / "tests/lab/prepare-machine", "libssl-dev")
        call("gcc", "-O2", "-o", program, Path(__file__).with_name("model_load.c"), "-lssl", "-lcrypto")
        reply.write_bytes(_reply().encode())
        authority.issue(Path(lab.plan.authority), "allowed.test", pem)
        for command in (
            lab.outside_command(program, "origin", OUTSIDE, str(ORIGIN_PORT), reply, pem),
            self._on_host(program, "origin", PEERS_ADDRESS, str(DIRECT_PORT), reply),
        ):
            assert self._start(command, stdout=subprocess.PIPE).stdout.readline() == b"listening\n"
        self.workspace.run("cat >model_load && chmod +x model_load", stdin=program.read_bytes())
        self.org.cli(f"model endpoint add origin https://allowed.test:{ORIGIN_PORT}/v1 --priced-as anthropic")
        for name in ("model-origin", "anthropic"):
            self.org.cli(f"credential set {name}", stdin="sk-LABSECRET-bench")
        for key, value in POLICY.items():
            self.org.cli(f"policy set {key} '{value}'")
        self.org.cli(f"policy set model.budget_usd 50000 --ws {self.workspace.name}")
        recorded = self._stage.ours("model", MODEL_PORT)
        self.ours = Side(recorded.name, BROKER_ADDRESS, MODEL_PORT, recorded.pids, recorded.events)
        self.direct = Side("no proxy", PEERS_ADDRESS, DIRECT_PORT, "", "")

    def _on_host(self, *words):
        """A program of this machine, in the lab host's network."""
        return ["nsenter", "--net", f"--target={self.lab.plan.pid('init')}", *words]

    @staticmethod
    def _start(command, **options):
        process = subprocess.Popen(command, **options)
        atexit.register(process.kill)
        return process

    @functools.cached_property
    def nginx(self):
        self.lab.run("DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends nginx-light")
        return self._stage.start("nginx", NGINX_PORT, "nginx -c /etc/bench-nginx.conf", "nginx -v 2>&1", NGINX)

    @functools.cached_property
    def litellm(self):
        layer, settings = _litellm_layer(), self._folder / "litellm.yaml"
        settings.write_text(json.dumps(LITELLM_SETTINGS))
        options = ("--config", settings, "--host", PEERS_ADDRESS, "--port", str(LITELLM_PORT))
        environment = {"PATH": "/usr/bin", "PYTHONPATH": str(layer), "HOME": str(self._folder)}
        with (self._folder / "litellm.log").open("w") as log:
            self._start(
                self._on_host("/usr/bin/python3", "-S", layer / "bin/litellm", *options),
                env=environment | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"},
                cwd=self._folder,
                stdout=log,
                stderr=log,
            )
        eventually(lambda: self.lab.run(f"ss -Hltn src {PEERS_ADDRESS}:{LITELLM_PORT}").stdout, 120)
        return Side(f"LiteLLM {LITELLM}", PEERS_ADDRESS, LITELLM_PORT, "", "")

    @functools.cache  # noqa: B019 - there is one stage, for as long as the run
    def _requests(self, side, bodies):
        """The files, in the workspace, that hold the whole requests."""
        ours, names = side == self.ours, []
        key = self.workspace.run("printenv ANTHROPIC_API_KEY").stdout.strip() if ours else PEERS_KEY
        for body in bodies:
            headers = HEADERS | {"Host": f"{side.address}:{side.port}", "x-api-key": key, "Content-Length": len(body)}
            lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            head = f"POST {'/origin' * ours}/v1/messages?beta=true HTTP/1.1\r\n{lines}\r\n"
            names.append(f"request{hash((side, body))}")
            self.workspace.run(f"cat >{names[-1]}", stdin=head.encode() + body)
        return " ".join(names)

    def command(self, side, bodies, at_once, seconds):
        return f"./model_load client {side.address} {side.port} {at_once} {seconds} {self._requests(side, bodies)}"

    def load(self, *arguments):
        return json.loads(self.workspace.run(self.command(*arguments)).stdout)


@functools.cache
def model_stage(lab):
    return ModelStage(lab)
