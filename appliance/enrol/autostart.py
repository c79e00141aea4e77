"""Starting the agent at sign-in, by whatever each system lets a user arrange without an administrator."""

import getpass
import json
import os
import plistlib
import subprocess
import sys
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from xml.sax.saxutils import escape

from appliance.enrol.home import Home

_UNIT = """[Unit]
Description=appliance: git, models and the observing proxy for `appliance run`
StartLimitIntervalSec=0

[Service]
ExecStart={command}
Restart=on-failure
RestartSec=2

[Install]
WantedBy=default.target
"""
# `schtasks /SC ONLOGON` is for every user, and so needs an administrator. A trigger for one's own sign-in does not.
_TASK = """<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <Triggers><LogonTrigger><Enabled>true</Enabled><UserId>{user}</UserId></LogonTrigger></Triggers>
  <Principals>
    <Principal id="Author">
      <UserId>{user}</UserId><LogonType>InteractiveToken</LogonType><RunLevel>LeastPrivilege</RunLevel>
    </Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>IgnoreNew</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <Priority>5</Priority>
    <RestartOnFailure><Interval>PT1M</Interval><Count>999</Count></RestartOnFailure>
  </Settings>
  <Actions Context="Author"><Exec><Command>"{program}"</Command><Arguments>{arguments}</Arguments></Exec></Actions>
</Task>
"""


def agent_command(home: Home) -> list[str]:
    python = Path(sys.executable)
    if sys.platform == "win32" and python.with_name("pythonw.exe").exists():
        python = python.with_name("pythonw.exe")
    return [str(python), "-I" if sys.flags.isolated else "-P", "-m", "appliance.enrol", str(home.folder)]


def _succeeds(*command: str | Path) -> bool:
    nowhere = subprocess.DEVNULL
    with suppress(OSError, subprocess.TimeoutExpired):
        return not subprocess.call(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, timeout=30)
    return False


class Systemd:
    kind = "a systemd user unit"

    def __init__(self, home: Home) -> None:
        self._home = home
        units = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd/user"
        self._unit = units / "appliance-computer.service"
        self._wanted = units / "default.target.wants" / self._unit.name
        self.folder = self._wanted.parent

    def install(self) -> bool:
        def word(text: str) -> str:
            return json.dumps(text, ensure_ascii=False).replace("%", "%%")

        # Variables are expanded in the arguments, and not in the program's name.
        program, *arguments = map(word, agent_command(self._home))
        self.folder.mkdir(parents=True, exist_ok=True)
        unit = _UNIT.format(command=f"{program} {' '.join(arguments).replace('$', '$$')}")
        self._unit.write_bytes(os.fsencode(unit))
        self._wanted.unlink(missing_ok=True)
        self._wanted.symlink_to(self._unit)
        return _succeeds("systemctl", "--user", "daemon-reload")

    def start(self) -> bool:
        return _succeeds("systemctl", "--user", "start", self._unit.name)

    def remove(self) -> None:
        if self._unit.exists():
            _succeeds("systemctl", "--user", "stop", self._unit.name)
        self._wanted.unlink(missing_ok=True)
        self._unit.unlink(missing_ok=True)
        _succeeds("systemctl", "--user", "daemon-reload")


class Launchd:
    kind = "a launchd agent"
    _LABEL = "appliance.computer"

    def __init__(self, home: Home) -> None:
        self._home = home
        self.folder = Path.home() / "Library/LaunchAgents"
        self._file = self.folder / f"{self._LABEL}.plist"
        assert sys.platform != "win32"
        self._domain = f"gui/{os.getuid()}"

    def install(self) -> bool:
        job = {
            "Label": self._LABEL,
            "ProgramArguments": agent_command(self._home),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ProcessType": "Interactive",
        }
        self.folder.mkdir(parents=True, exist_ok=True)
        self._file.write_bytes(plistlib.dumps(job))
        _succeeds("launchctl", "bootstrap", self._domain, self._file)
        return True

    def start(self) -> bool:
        return _succeeds("launchctl", "kickstart", f"{self._domain}/{self._LABEL}")

    def remove(self) -> None:
        _succeeds("launchctl", "bootout", f"{self._domain}/{self._LABEL}")
        self._file.unlink(missing_ok=True)


class ScheduledTask:
    kind = "a scheduled task"

    def __init__(self, home: Home) -> None:
        self._home, self.folder = home, home.folder
        # All of a computer's users share one list of tasks.
        self.name = f"appliance-computer-{sha256(os.fsencode(home.folder)).hexdigest()[:8]}"

    def install(self) -> bool:
        program, *arguments = agent_command(self._home)
        user = "\\".join(filter(None, [os.environ.get("USERDOMAIN"), getpass.getuser()]))
        task, command = self.folder / "task.xml", subprocess.list2cmdline(arguments)
        described = _TASK.format(user=escape(user), program=escape(program), arguments=escape(command))
        task.write_text(described, "ascii", "xmlcharrefreplace")
        return _succeeds("schtasks", "/Create", "/F", "/TN", self.name, "/XML", task)

    def start(self) -> bool:
        return _succeeds("schtasks", "/Run", "/TN", self.name)

    def remove(self) -> None:
        _succeeds("schtasks", "/Delete", "/F", "/TN", self.name)


def starter(home: Home) -> Systemd | Launchd | ScheduledTask:
    system = sys.platform
    return ScheduledTask(home) if system == "win32" else Launchd(home) if system == "darwin" else Systemd(home)
