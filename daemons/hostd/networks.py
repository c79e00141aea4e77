"""Organisations' networks: a namespace each, holding a bridge and no uplink."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from appliance import paths
from appliance.audit.events import PLATFORM_CHAIN, AnyEvent, FirewallRestored
from appliance.names import checked_id
from appliance.wire.hostd import Dropped
from daemons.common.threads import KeyedLocks
from daemons.hostd import kernel, links
from daemons.hostd.drops import DropWatcher, open_log
from daemons.hostd.listeners import HandOver, open_listeners
from daemons.hostd.netfilter import apply_rules

_RESTORED = "the firewall's rules had been changed, and were put back"


def namespace_path(org_id: str) -> Path:
    return paths.NETWORKS / checked_id(org_id)


def exists(org_id: str) -> bool:
    # Path.is_mount is false for any file.
    return os.path.ismount(namespace_path(org_id))


@contextmanager
def inside(org_id: str) -> Iterator[None]:
    with kernel.opened(namespace_path(org_id)) as namespace, kernel.within_network(namespace):
        yield


def remove_namespace(org_id: str) -> None:
    kernel.unmount(namespace_path(org_id), kernel.MNT_DETACH)
    namespace_path(org_id).unlink(missing_ok=True)


class Networks:
    def __init__(self, identify: Callable[[str, str], dict[str, Any]], note: Callable[[AnyEvent], None]) -> None:
        self.hand_over = HandOver()
        self._identify = identify
        self._note = note
        self._locks = KeyedLocks()
        self._ready: dict[str, DropWatcher] = {}
        self.host_confined = False
        paths.NETWORKS.mkdir(exist_ok=True)

    def ready(self) -> list[str]:
        return list(self._ready)

    def recent_drops(self, org_id: str, workspace_id: str) -> list[Dropped]:
        watcher = self._ready.get(org_id)
        return list(watcher.recent.get(workspace_id, ())) if watcher else []

    def adopt(self) -> None:
        """Take over the networks that an earlier hostd left."""
        for path in paths.NETWORKS.iterdir():
            self.ensure(path.name)

    def ensure(self, org_id: str) -> None:
        with self._locks.hold(org_id):
            if org_id in self._ready:
                return
            if not exists(org_id):
                namespace_path(org_id).touch()
                with kernel.within_network(None):
                    kernel.mount(kernel.OWN_NETWORK, namespace_path(org_id), flags=kernel.MS_BIND)
            with inside(org_id):
                links.add_bridge()
                apply_rules("organisation")
                links.raise_bridge()
                listeners, log = open_listeners(), open_log()
            self.hand_over.replace(org_id, listeners)
            self._ready[org_id] = DropWatcher(log, partial(self._identify, org_id), self._note)

    def remove(self, org_id: str) -> None:
        with self._locks.hold(org_id):
            if watcher := self._ready.pop(org_id, None):
                watcher.stop()
            self.hand_over.replace(org_id, [])
            remove_namespace(org_id)

    def restore_rules(self) -> None:
        if apply_rules("host") and self.host_confined:
            self._note(FirewallRestored(chain=PLATFORM_CHAIN, outcome="error", reason=_RESTORED))
        self.host_confined = True
        for org_id in self.ready():
            with self._locks.hold(org_id):
                if org_id in self._ready:
                    with inside(org_id):
                        if apply_rules("organisation"):
                            self._note(FirewallRestored(chain=org_id, outcome="error", reason=_RESTORED))
