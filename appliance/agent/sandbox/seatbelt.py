"""The arguments of macOS's sandbox-exec. Paths travel as parameters, so none can be read as part of the profile."""

import re
from pathlib import PurePosixPath

from appliance.agent.executor import Confinement
from appliance.agent.sandbox.places import Places
from appliance.agent.sandbox.warden.guard import GIT_CONTROLS, Guard, within

_BASE = """(version 1)
(deny default)
(allow process-exec process-fork file-read* sysctl-read ipc-posix-sem ipc-posix-shm pseudo-tty user-preference-read)
(allow signal process-info* (target same-sandbox))
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow file-write-data file-ioctl (literal "/dev/null" "/dev/zero" "/dev/ptmx" "/dev/dtracehelper") (subpath "/dev/fd"))
(deny file-read* (regex #"^/dev/ttys"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.system.opendirectoryd.membership"
  "com.apple.bsd.dirhelper" "com.apple.system.logger" "com.apple.system.notification_center"))"""
_NETWORK = """(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-inbound network-bind (local ip))
(allow system-socket)
(allow mach-lookup (global-name "com.apple.trustd.agent" "com.apple.networkd" "com.apple.ocspd"
  "com.apple.SystemConfiguration.DNSConfiguration" "com.apple.SystemConfiguration.configd"))"""
_SAY_STARTED = ["/bin/sh", "-c", 'printf "\\0"; exec "$@"', "sh"]


def _literally(text: str, any_case: bool = False) -> str:
    def one(character: str) -> str:
        if any_case and character.isascii() and character.isalpha():
            return f"[{character.lower()}{character.upper()}]"
        return f"\\{character}" if character in r".^$*+?()[]{}|\\" else character

    return "".join(map(one, text))


def _expression(glob: str) -> str:
    """For what follows the workspace's path. A set in brackets is taken for any text, which protects more."""

    def step(written: str) -> str:
        if written == "**":
            return "(/.*)?"
        parts = re.split(r"([*?]+|\[.*\])", written)
        return "/" + "".join("[^/]*" if n % 2 else _literally(part, any_case=True) for n, part in enumerate(parts))

    return "".join(map(step, (glob.removeprefix("/") if "/" in glob else f"**/{glob}").split("/"))) + "(/|$)"


def arguments(places: Places, guard: Guard, confinement: Confinement, scratch: str) -> list[str]:
    """The last rule that matches decides."""
    values: list[str] = []

    def rule(verdict: str, test: str, paths: list[str]) -> list[str]:
        first = len(values)
        values.extend(paths)
        return [f'({verdict} ({test} (param "P{number}")))' for number in range(first, len(values))]

    writable = guard.writable if confinement.mode == "workspace-write" else []
    controls = "|".join(_literally(name, any_case=True) for name in GIT_CONTROLS)
    steering = f"/((modules|worktrees)/.+/)?({controls})(/|$)"
    git, project = _literally(".git", any_case=True), _literally(".appliance", any_case=True)
    reserved = [f"^{_literally(top)}/(.*/)?({git}$|{git}{steering}|{project}(/|$))" for top in writable]
    reserved += [f"^{_literally(folder)}{steering}" for folder in guard.git]
    root = _literally(places.root)
    reserved += [f"^{root}/HEAD$", *(f"^{root}{_expression(glob)}" for glob in guard.globs)]
    above = {str(folder) for path in guard.fixed for folder in PurePosixPath(path).parents}
    rules = [_BASE, *([_NETWORK] if confinement.network else [])]
    rules += rule("allow network-bind network-outbound", "subpath", [scratch])
    rules += rule("deny file-read*", "subpath", [path for path in places.hidden if within(places.root, path)])
    rules += rule("allow file-read*", "subpath", [places.root])
    rules += rule("allow file-write*", "subpath", [scratch, *writable])
    rules += rule("deny file-write*", "regex", reserved)
    rules += rule("deny file-write*", "subpath", guard.fixed)
    rules += rule("deny file-write-unlink file-write-create", "literal", sorted(above))
    rules += rule(
        "deny file-read* file-write*", "subpath", [path for path in places.hidden if not within(places.root, path)]
    )
    return ["-p", "\n".join(rules), *(f"-DP{n}={value}" for n, value in enumerate(values)), "--", *_SAY_STARTED]
