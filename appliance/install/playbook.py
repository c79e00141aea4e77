"""Hands an inventory to Ansible, in an environment that no ansible.cfg on this machine can alter."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from appliance.errors import Unavailable
from appliance.install.distribution import Distribution, data_directory, running_distribution, zipped
from appliance.install.settings import THIS_MACHINE, Inventory, front_door
from appliance.policy.hosts import parse_authority

# How to log in is the operator's business.
_OPERATORS_VARIABLES = ("ANSIBLE_SSH_", "ANSIBLE_PRIVATE_KEY_FILE", "ANSIBLE_REMOTE_USER")
_STEPS_MAIN = b"from appliance.install.host.main import main\n\nmain()\n"


def apply_roles(inventory: Inventory, *, check: bool, show: Callable[[str], None]) -> None:
    door, distribution = front_door(inventory.settings), running_distribution()
    with TemporaryDirectory(prefix="appliance-install-") as folder:
        work = Path(folder)
        (work / "steps.pyz").write_bytes(_steps_archive(distribution, inventory))
        plan = {
            "steps": str(work / "steps.pyz"),
            "release": distribution.release,
            "settings": inventory.settings,
            "door": {"ports": [] if door.is_private else list(door.ports.values()), "front_end": door.front_end},
            "credentials": inventory.credentials,
        }
        (work / "plan.json").write_bytes(msgspec.json.encode(plan))
        (work / "hosts.json").write_text(json.dumps(ansible_inventory(inventory.hosts)))
        (work / "ansible.cfg").touch()
        (work / "callback").mkdir()
        (work / "callback/progress.py").write_bytes(distribution.files["appliance/install/callback/progress.py"])
        # Ansible's own use of deprecated functions is nothing that an operator can act on.
        command = [sys.executable, "-I", "-Wignore", "-m", "ansible", "playbook", "-i", str(work / "hosts.json")]
        command += [str(data_directory() / "roles" / "site.yml"), *(["--check"] if check else [])]
        # A pipe, because Ansible refuses to start on a terminal that another program left non-blocking.
        with subprocess.Popen(
            command,
            env=_environment(work),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as ansible:
            for line in ansible.stdout or []:
                show(line.rstrip("\n"))
    if ansible.returncode:
        raise Unavailable("the install did not finish; mend what is named above and run it again")


def ansible_inventory(targets: list[str]) -> dict[str, object]:
    return {"all": {"hosts": {f"host{number}": _host(target) for number, target in enumerate(targets)}}}


def _host(target: str) -> dict[str, object]:
    if target == THIS_MACHINE:
        return {"appliance_host": target, "ansible_connection": "local"}
    user, _, rest = target.rpartition("@")
    host, port = parse_authority(rest)
    stated = {"appliance_host": target, "ansible_host": host, "ansible_user": user, "ansible_port": port}
    return {name: value for name, value in stated.items() if value}


def _steps_archive(distribution: Distribution, inventory: Inventory) -> bytes:
    """One runnable file with all that a host needs: our code, the release's wheel and the settings."""
    door = front_door(inventory.settings)
    request = {
        "release": distribution.release,
        "wheel": distribution.wheel_name,
        "settings": inventory.settings,
        "door": {"listen": door.listen, "ports": door.ports},
    }
    return zipped(
        distribution.files
        | {
            "__main__.py": _STEPS_MAIN,
            "request.json": msgspec.json.encode(request),
            distribution.wheel_name: distribution.wheel(),
        }
    )


def _environment(work: Path) -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("ANSIBLE_") or name.startswith(_OPERATORS_VARIABLES)
    }
    return kept | {
        "APPLIANCE_PLAN": str(work / "plan.json"),
        "LC_ALL": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        "PATH": os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin",
        "ANSIBLE_CONFIG": str(work / "ansible.cfg"),
        "ANSIBLE_HOME": str(work / "home"),
        "ANSIBLE_REMOTE_TMP": "/tmp",
        "ANSIBLE_CALLBACK_PLUGINS": str(work / "callback"),
        "ANSIBLE_STDOUT_CALLBACK": "progress",
        "ANSIBLE_PYTHON_INTERPRETER": "/usr/bin/python3",
        "ANSIBLE_NO_TARGET_SYSLOG": "true",
        # Without pipelining a task's arguments, a credential among them, would pass through a file.
        "ANSIBLE_PIPELINING": "true",
    }
