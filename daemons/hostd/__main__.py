"""The one privileged process: networks, firewall, workspaces, the credential store and signing."""

import logging
import time
from collections.abc import Callable

from appliance import paths
from appliance.config import load_config
from daemons.common.notes import Notes
from daemons.common.process import begin, listen
from daemons.common.threads import in_background, repeat, serve, stay_alive
from daemons.hostd import cgroups, kernel, pool_guard
from daemons.hostd.credentials import CredentialStore
from daemons.hostd.door import Door
from daemons.hostd.github import GitHubApps
from daemons.hostd.networks import Networks
from daemons.hostd.pool import Pool
from daemons.hostd.registry_authorities import RegistryAuthorities
from daemons.hostd.server import Hostd
from daemons.hostd.signing import Notary
from daemons.hostd.workspaces import Workspaces

log = logging.getLogger(__name__)

FIREWALL_SECONDS = 60
RETRY_SECONDS = 3


def keep_up(problems: dict[str, str], what: str, work: Callable[[], object], again_after: float | None = None) -> None:
    """Do the work until it succeeds. Meanwhile `appliance status` says what is wrong."""

    def attempt() -> None:
        while True:
            try:
                work()
            except Exception as error:
                if problems.get(what) != f"{what}: {error}":
                    log.exception("%s", what)
                problems[what] = f"{what}: {error}"
                time.sleep(RETRY_SECONDS)
                continue
            problems.pop(what, None)
            if again_after is None:
                return
            time.sleep(again_after)

    problems[what] = f"{what}: not ready yet"
    in_background(attempt)


def assemble() -> Hostd:
    config, notes = load_config(), Notes()
    pool = Pool(config)
    workspaces = Workspaces(pool, config.limits, RegistryAuthorities(paths.KEYS, config.presets))
    networks = Networks(workspaces.identify, notes.add)
    notary = Notary(paths.KEYS, paths.CHECKPOINTS)
    apps = GitHubApps(paths.KEYS, paths.CA_BUNDLE)
    hostd = Hostd(pool, networks, workspaces, CredentialStore(paths.CREDENTIALS), apps, notary, notes, Door(config), {})
    workspaces.adopt()
    notes.start()
    keep_up(hostd.problems, "the signing key", notary.signer)
    keep_up(hostd.problems, "the front door", hostd.door.open)
    keep_up(hostd.problems, "the storage pool", pool.prepare_and_grow)
    keep_up(hostd.problems, "the workspaces' control group", cgroups.limit_all_workspaces)
    keep_up(hostd.problems, "the workspaces' CA bundles", workspaces.renew_trust)
    keep_up(hostd.problems, "the networks", networks.adopt)
    keep_up(hostd.problems, "the firewall", networks.restore_rules, FIREWALL_SECONDS)
    repeat(pool_guard.PoolGuard(pool, workspaces, notes).check, pool_guard.CHECK_SECONDS)
    return hostd


def main() -> None:
    begin("hostd")
    kernel.adopt_orphans()
    hostd = assemble()
    serve(listen(paths.HOSTD_SOCKET, 0o666), hostd.serve)
    stay_alive()
    hostd.notes.flush()


if __name__ == "__main__":
    main()
