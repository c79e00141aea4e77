"""Two faults of python-iptables 1.2, mended from outside."""

import ctypes
import re
from typing import Any

import iptc
from iptc import xtables

from daemons.hostd.programs import run

_scratch: list[Any] = []


class _KeepsScratch:
    """It frees an extension's scratch memory while libxtables still writes to it (NFLOG, hashlimit)."""

    _module: Any

    def reset(self) -> None:
        super().reset()  # type: ignore[misc]
        _scratch.append(ctypes.create_string_buffer(self._module.udata_size))
        self._module.udata = ctypes.addressof(_scratch[-1])


class Match(_KeepsScratch, iptc.Match):  # type: ignore[misc]
    pass


class Target(_KeepsScratch, iptc.Target):  # type: ignore[misc]
    pass


class _LongerOption(xtables.xt_option_entry):  # type: ignore[misc]
    _fields_ = [("base", ctypes.c_uint)]


def read_options_as_installed() -> None:
    """iptables 1.8.11 (Debian 13) added a field to each option, so the library finds only an extension's first."""
    version = re.findall(r"\d+", run("iptables-legacy", "--version"))[:3]
    if tuple(map(int, version)) < (1, 8, 11):
        return
    look_up = xtables.xtables._option_lookup

    def with_longer_options(library: Any, options: Any, name: bytes) -> Any:
        found = look_up(library, ctypes.cast(options, ctypes.POINTER(_LongerOption)), name)
        return found and xtables.xt_option_entry.from_address(ctypes.addressof(found))

    xtables.xtables._option_lookup = with_longer_options
