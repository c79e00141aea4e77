"""`git http-backend` in Gitea's place, for repositories that are marked so. Its own time hides little of a proxy's."""

import os
import re
import subprocess

MARKER = "served-plainly"
SMART = re.compile(r"/([\w.-]+/[\w.-]+)\.git/(info/refs|git-upload-pack|git-receive-pack)")


def answered(exchange, path):
    """Whether the request was for such a repository."""
    path, _, query = path.partition("?")
    found = SMART.fullmatch(path)
    folder = found and exchange.hub.gitea.path_of(found[1])
    if not (folder and (folder / MARKER).exists()):
        return False
    environment = {
        "PATH": os.defpath,
        "GIT_PROJECT_ROOT": str(folder),
        "GIT_HTTP_EXPORT_ALL": "1",
        "REMOTE_USER": "lab",
        "REQUEST_METHOD": exchange.method,
        "PATH_INFO": f"/{found[2]}",
        "QUERY_STRING": query,
        "CONTENT_TYPE": exchange.headers.get("Content-Type", ""),
        "HTTP_CONTENT_ENCODING": exchange.headers.get("Content-Encoding", ""),
        "GIT_PROTOCOL": exchange.headers.get("Git-Protocol", ""),
    }
    command = ["git", "-c", f"core.hooksPath={os.devnull}", "http-backend"]
    output = subprocess.run(command, env=environment, input=exchange.body, stdout=subprocess.PIPE, check=True).stdout
    head, _, body = output.partition(b"\r\n\r\n")
    exchange.reply(200, body, dict(line.split(": ") for line in head.decode().splitlines())["Content-Type"])
    return True
