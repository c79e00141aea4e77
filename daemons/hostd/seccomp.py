"""The distribution's container seccomp profile, with its conditions resolved into OCI form."""

import platform
from collections.abc import Collection
from functools import cache
from typing import Any

import msgspec

from appliance import paths

_ARCHITECTURES = {"x86_64": ("amd64", "SCMP_ARCH_X86_64"), "aarch64": ("arm64", "SCMP_ARCH_AARCH64")}
_OCI_FIELDS = ("names", "action", "args", "errnoRet")


@cache
def profile(capabilities: tuple[str, ...]) -> dict[str, Any]:
    return _resolve(msgspec.json.decode(paths.SECCOMP_PROFILE.read_bytes()), capabilities)


def also_allowing(resolved: dict[str, Any], calls: Collection[str]) -> dict[str, Any]:
    others = [rule | {"names": [name for name in rule["names"] if name not in calls]} for rule in resolved["syscalls"]]
    return resolved | {"syscalls": [*others, {"names": list(calls), "action": "SCMP_ACT_ALLOW"}]}


def _resolve(profile: dict[str, Any], capabilities: Collection[str]) -> dict[str, Any]:
    architecture, native = _ARCHITECTURES[platform.machine()]

    def applies(rule: dict[str, Any]) -> bool:
        includes, excludes = rule.get("includes") or {}, rule.get("excludes") or {}
        return (
            architecture in includes.get("arches", [architecture])
            and architecture not in excludes.get("arches", [])
            and all(capability in capabilities for capability in includes.get("caps", []))
            and not any(capability in capabilities for capability in excludes.get("caps", []))
        )

    return {
        "defaultAction": profile["defaultAction"],
        "defaultErrnoRet": profile["defaultErrnoRet"],
        # The 32-bit interfaces stay shut: they are a second kernel surface that a 64-bit image does not need.
        "architectures": [native],
        "syscalls": [
            {field: rule[field] for field in _OCI_FIELDS if rule.get(field)}
            for rule in profile["syscalls"]
            if applies(rule)
        ],
    }
