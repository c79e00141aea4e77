"""Stopping every workspace and unmounting storage, at shutdown or uninstall. hostd must not be running."""

import sys
from concurrent.futures import ThreadPoolExecutor

from appliance import paths
from appliance.config import HostConfig
from daemons.hostd import images, kernel, networks
from daemons.hostd.netfilter import apply_rules
from daemons.hostd.pool import Pool
from daemons.hostd.registry_authorities import RegistryAuthorities
from daemons.hostd.workspaces import Workspaces


def halt(uninstall: bool) -> None:
    if paths.RUN.exists():
        # Stopping reads no setting, so it works even where the configuration is gone.
        config = HostConfig()
        workspaces = Workspaces(Pool(config), config.limits, RegistryAuthorities(paths.KEYS, config.presets))
        workspaces.adopt()
        with ThreadPoolExecutor(64) as threads:
            list(threads.map(workspaces.stop, [workspace.spec.id for workspace in workspaces.running()]))
        images.unmount_all()
    if paths.POOL_FILE.exists() and paths.POOL.is_mount():
        kernel.sync_filesystem(paths.POOL)
        kernel.unmount(paths.POOL, kernel.MNT_DETACH)
    if uninstall:
        for namespace in paths.NETWORKS.glob("*"):
            networks.remove_namespace(namespace.name)
        apply_rules("uninstall")


if __name__ == "__main__":
    halt(uninstall=sys.argv[1:] == ["--uninstall"])
