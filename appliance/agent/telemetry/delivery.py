"""Where a batch goes: to the endpoint in one attempt, or with none to a file."""

import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from appliance.agent.providers.endpoints import is_plain_url, reach_of
from appliance.agent.providers.transport import over_the_network
from appliance.errors import Invalid
from appliance.files import write_atomically

DRY_RUN_FILE = "dryrun.jsonl"
LARGEST_DRY_RUN = 1 << 20


def checked_endpoint(text: str) -> str:
    """Empty for a dry run."""
    url = text.strip()
    if url and not (is_plain_url(url) and (urlsplit(url).scheme == "https" or reach_of(url) == "loopback")):
        raise Invalid(
            "telemetry_endpoint must be empty or like https://appliance.example.com/v1/telemetry/ORG, with no login "
            "or query in it; plain http is for loopback only"
        )
    return url


def keep(folder: Path, batch: bytes) -> None:
    """A full file loses its older half."""
    file = folder / DRY_RUN_FILE
    file.touch(0o600)
    if file.stat().st_size + len(batch) > LARGEST_DRY_RUN:
        write_atomically(file, file.read_bytes()[-LARGEST_DRY_RUN // 2 :].partition(b"\n")[2])
    with file.open("ab") as lines:
        lines.write(batch)


def send(url: str, batch: bytes, seconds: float) -> None:
    """On a thread that nobody waits for beyond that, since a name's lookup or a slow answer has no limit of its own."""
    sending = threading.Thread(target=_post, args=[url, batch], daemon=True)
    sending.start()
    sending.join(seconds)


def _post(url: str, batch: bytes) -> None:
    from appliance.cli import sign_in

    parts = urlsplit(url)
    with suppress(Exception), closing(HTTPConnection("")) as client:
        # An appliance that has a CA of its own is trusted as `appliance login` confirmed it. No token is sent.
        client.sock = over_the_network(parts, sign_in.known(sign_in.parse_origin(parts.netloc)).get("ca", ""))
        headers = {"host": parts.netloc, "content-type": "application/json", "user-agent": "appliance-agent"}
        client.request("POST", parts.path, batch, headers)
        client.getresponse().close()
