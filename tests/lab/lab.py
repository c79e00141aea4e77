"""A lab as tests use it."""

import fcntl
import json
import os
import re
import secrets
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tests.lab import addresses, authority, blank, cache, checkout, git_host, host, installed, ssh
from tests.lab.commands import CommandFailed, LabError, wait_for
from tests.lab.plan import Plan
from tests.lab.registries import apt, conda, npm, pypi


class Process(subprocess.Popen):
    """A command on the lab host. Signals go to its whole process group, as a terminal's would."""

    def send_signal(self, sig):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, sig)


class Lab:
    outside_address = addresses.OUTSIDE
    host_address = addresses.HOST
    ssh_host = addresses.HOSTNAME

    def __init__(self, installed=True, systemd=True, name=None):
        self.installed = installed
        self.systemd = systemd
        self.name = name or f"lab-{secrets.token_hex(4)}"
        if not re.fullmatch(r"\w[\w-]*", self.name):
            raise LabError(f"a lab's name is letters, digits and hyphens, not {self.name!r}")
        self.plan = None
        self._keeper = None

    @classmethod
    def attach(cls, name):
        """A lab that another process started."""
        lab = cls(name=name)
        if not lab._is_running():
            raise LabError(f"no lab named {name} is running; start one with --keep {name}")
        lab.plan = Plan.load(name)
        lab.systemd = lab.plan.systemd
        return lab

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self, keep=False):
        """Boot the lab. It ends with this process, unless `keep` is set."""
        if self._is_running():
            raise LabError(f"a lab named {self.name} is running already; end it with --stop {self.name}")
        self.plan = self._make_plan()
        try:
            self._start_keeper(keep)
            if self.installed:
                installed.bring_up(self)
        except BaseException as error:
            if keep and isinstance(error, LabError) and self._is_running():
                raise LabError(f"{error}\n{self.name} is left running, to be looked into") from error
            self.stop()
            raise
        return self

    def stop(self):
        """Remove the lab and all that is in it."""
        if self._keeper:
            self._keeper.terminate()
            self._keeper.communicate()
        elif self._is_running():
            keeper = os.pidfd_open(self.plan.pid("keeper"))
            signal.pidfd_send_signal(keeper, signal.SIGTERM)
            select.select([keeper], [], [])
            os.close(keeper)
        self._keeper = None

    def command(self, *words):
        """The command line, for this machine, that runs a program on the lab host."""
        try:
            return [*host.entering(self.plan.pid("init")), *words]
        except FileNotFoundError:
            raise LabError(f"the host of {self.name} is not running") from None

    def outside_command(self, *words):
        """The command line that runs a program of this machine in the outside world's network."""
        return ["nsenter", "--net", f"--target={self.plan.pid('keeper')}", *words]

    def spawn(self, script, **options):
        """Start a bash script as root. Its streams are pipes of bytes, unless the options say otherwise."""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return Process(self.command("bash", "-c", script), start_new_session=True, **(streams | options))

    def run(self, script, stdin=b"", check=True, timeout=120):
        """Run a bash script as root. As with `bash -c`, the status is that of its last command."""
        with self.spawn(script) as process:
            try:
                output = process.communicate(stdin.encode() if isinstance(stdin, str) else stdin, timeout)
            except subprocess.TimeoutExpired as expired:
                raise subprocess.TimeoutExpired(script, timeout, expired.stdout, expired.stderr) from None
            finally:
                process.kill()
        stdout, stderr = (stream.decode(errors="replace") for stream in output)
        if check and process.returncode:
            raise CommandFailed(process.returncode, script, stdout, stderr)
        return subprocess.CompletedProcess(script, process.returncode, stdout, stderr)

    def put(self, path, content, mode=0o644):
        self.run(f"install -D -m {mode:o} /dev/stdin {shlex.quote(str(path))}", stdin=content)

    def seen(self):
        """All that the outside world has received, oldest first."""
        *whole_lines, _ = self.plan.seen.read_text().split("\n")
        return [json.loads(line) for line in whole_lines]

    def shut_down(self, clean=True):
        """Halt the host and keep its disk. If not `clean`, every process is killed at once."""
        self._ask_keeper("shut-down" if clean else "kill")

    def reboot(self, clean=True):
        """Returns when the host has booted. Whether the appliance came back is for the caller to see."""
        self.shut_down(clean)
        self._ask_keeper("boot")

    def wait_until_healthy(self):
        installed.wait_until_healthy(self)

    def sync(self):
        """Copy the working tree to the host and, where the appliance is installed, run that code."""
        checkout.copy_to(Path(f"/proc/{self.plan.pid('init')}/root/root/appliance"))
        if installed.is_present(self):
            installed.run_working_tree(self)

    @property
    def ssh_config(self):
        """For `ssh -F`. It names the host `ssh_host`, and also by the lab's name."""
        return self.plan.directory / "ssh_config"

    def _make_plan(self):
        keys = authority.layer()
        with ThreadPoolExecutor() as pool:
            others = [pool.submit(pypi.layer), pool.submit(npm.layer), pool.submit(conda.layer)]
            services = pool.submit(git_host.layers)
            repository = apt.layer(keys)
            layers = [blank.layer(keys, repository)]
            registries = [repository, *(future.result() for future in others)]
        if self.installed and self.systemd:
            layers.insert(0, installed.layer(layers[0], lambda: Lab(installed=False)))
        registries, layers = list(map(str, registries)), list(map(str, layers))
        return Plan(self.name, self.systemd, str(keys), registries, layers, services.result())

    def _start_keeper(self, keep):
        shutil.rmtree(self.plan.directory, ignore_errors=True)
        self.plan.directory.mkdir(parents=True)
        self.plan.save()
        ssh.make_key(self.plan)
        with self.plan.log.open("a+") as log:
            # The keeper inherits this lock, so it is held for exactly as long as the lab runs.
            fcntl.flock(log, fcntl.LOCK_EX)
            self._keeper = subprocess.Popen(
                [sys.executable, "-m", "tests.lab.keeper", self.name, "free" if keep else "tied"],
                cwd=checkout.ROOT,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
                umask=0o022,
            )
            booted = (self.plan.directory / "init.pid").exists
            wait_for(lambda: booted() or self._keeper.poll() is not None, "the lab to boot", seconds=180)
            if self._keeper.returncode is not None:
                log.seek(0)
                raise LabError(f"the lab did not boot:\n{log.read()}")
        ssh.write_config(self.plan)

    def _is_running(self):
        try:
            with (cache.LABS / self.name / "log").open() as log:
                fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            return False
        return False

    def _ask_keeper(self, request):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(f"/proc/{self.plan.pid('keeper')}/root/run/keeper.sock")
            connection.sendall(request.encode())
            with connection.makefile() as replies:
                reply = replies.read()
        if reply != "done":
            raise LabError(f"the lab could not {request}: {reply or 'its keeper ended'}")
