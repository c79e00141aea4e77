"""The real Gitea that holds the repositories. It starts when it is first needed."""

import base64
import http.client
import json
import os
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

from tests.lab.commands import LabError, call, wait_for

HERE = Path(__file__).parent
HOME = Path("/run/gitea")
SOCKET = "/run/gitea.sock"
ENVIRONMENT = {"PATH": os.defpath, "HOME": str(HOME), "USER": "root"}
# Both may do everything. The update hook tells them apart.
EVERYTHING, NO_WORKFLOWS = "everything", "no-workflows"


class Connection(http.client.HTTPConnection):
    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(SOCKET)


class Gitea:
    def __init__(self, program, folder, seed=None):
        self.command = [program, "--config", HOME / "app.ini"]
        self.folder, self.seed = folder, seed
        self.process = None
        self._tokens = {}
        self._idle = []
        self._starting = threading.Lock()
        HOME.symlink_to(folder)

    def initialise(self):
        self.folder.mkdir()
        shutil.copy(HERE / "app.ini", self.folder)
        call(*self.command, "migrate", env=ENVIRONMENT)
        for user in (EVERYTHING, NO_WORKFLOWS):
            said = call(
                *(*self.command, "admin", "user", "create", "--admin", "--username", user, "--access-token"),
                *("--email", f"{user}@lab.test", "--random-password", "--must-change-password=false"),
                env=ENVIRONMENT,
            )
            self._tokens[user] = said.partition("Access token was successfully created...")[2].split()[0]
        (self.folder / "tokens.json").write_text(json.dumps(self._tokens))

    def start(self):
        with self._starting:
            if self.process:
                return
            if self.seed:
                call("cp", "--archive", self.seed, self.folder)
            self._tokens = json.loads((self.folder / "tokens.json").read_text())
            quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
            self.process = subprocess.Popen([*self.command, "web"], env=ENVIRONMENT, **quiet)
            wait_for(self._listens, "Gitea to start", seconds=60)

    def _listens(self):
        if self.process.poll() is not None:
            raise LabError(f"Gitea ended with status {self.process.returncode}; see {self.folder}/log")
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(SOCKET) == 0

    def authorization(self, user=EVERYTHING):
        self.start()
        return "Basic " + base64.b64encode(f"{user}:{self._tokens[user]}".encode()).decode()

    @contextmanager
    def connection(self):
        """It is kept for the next request unless this one raises or closes it."""
        self.start()
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = Connection("gitea.lab.test")
        try:
            yield connection
        except BaseException:
            connection.close()
            raise
        self._idle.append(connection)

    def request(self, method, path, body, headers):
        with self.connection() as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()

    def api(self, method, path, tolerated=(), **fields):
        headers = {"Authorization": self.authorization(), "Content-Type": "application/json"}
        status, body = self.request(method, f"/api/v1{path}", json.dumps(fields).encode(), headers)
        if status >= 300 and status not in tolerated:
            raise LabError(f"Gitea answered {method} {path} with {status}: {body.decode()}")

    def create_repository(self, full_name, private, empty=False):
        owner, name = full_name.split("/")
        self.api("POST", "/orgs", tolerated=[http.HTTPStatus.UNPROCESSABLE_ENTITY], username=owner)
        self.api("POST", f"/orgs/{owner}/repos", name=name, private=private, auto_init=not empty, readme="Default")
        shutil.copy(HERE / "update-hook", self.path_of(full_name) / "hooks/update.d/lab")

    def path_of(self, full_name):
        self.start()
        return self.folder / "repositories" / f"{full_name.lower()}.git"
