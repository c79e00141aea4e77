"""What `appliance status` reports."""

from contextlib import suppress
from dataclasses import dataclass, field

from appliance.config import GIB
from appliance.errors import ApplianceError
from appliance.wire import archive, attach, audit, hostd
from daemons.control.directory import Workspace
from daemons.control.services import Services


@dataclass
class Health:
    healthy: bool = False
    daemons: dict[str, str] = field(default_factory=dict)
    workspaces_running: int = 0
    pool_bytes: int = 0
    pool_free_bytes: int = 0
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Troubles of single workspaces, of the record's upkeep and of a renewal, which leave the appliance healthy."""


def check(services: Services) -> Health:
    context = services.context
    health = Health(daemons={"hostd": "not answering", "control": "ok", "audit": "not answering"})
    with suppress(ApplianceError):
        health.problems += audit.ask(audit.Append([]), patience=0, timeout=3).values()
        health.daemons["audit"] = "ok"
    with suppress(ApplianceError):
        _check_host(services, context.survey(patience=0), health)
        health.daemons["hostd"] = "ok"
    health.daemons |= {name: trouble or "ok" for name, trouble in context.publisher.health().items()}
    health.daemons["attach"] = "not answering"
    with suppress(ApplianceError):
        attach.ATTACH.ask(attach.Ping(), hostd.Done, timeout=3, patience=0)
        health.daemons["attach"] = "ok"
    health.daemons["archive"] = "not answering"
    with suppress(ApplianceError):
        _check_record(archive.ARCHIVE.ask(archive.Inspect(), archive.Inspected, timeout=3, patience=0), health)
        health.daemons["archive"] = "ok"
    if services.inventory_problem:
        health.problems.append(f"the inventory: {services.inventory_problem}")
    health.healthy = not health.problems and set(health.daemons.values()) == {"ok"}
    return health


def _check_record(found: archive.Inspected, health: Health) -> None:
    health.warnings += found.troubles
    health.warnings += (
        f"{each.waiting:,} events wait for the collector {each.name}: {each.problem}"
        for each in found.collectors
        if each.problem
    )


def _check_host(services: Services, found: hostd.Surveyed, health: Health) -> None:
    context = services.context
    names = {org.id: org.name for org in context.directory.orgs()}
    workspaces = context.store.rows(Workspace, "SELECT * FROM workspaces")
    health.workspaces_running = len(found.running)
    health.pool_bytes, health.pool_free_bytes = found.pool_bytes, found.pool_free_bytes
    health.problems += found.problems
    health.warnings += found.warnings
    health.problems += (
        f"the network of {name} is not up yet" for org_id, name in names.items() if org_id not in found.networks
    )
    for workspace in workspaces:
        name, running = f"{names.get(workspace.org_id)}/{workspace.name}", found.running.get(workspace.id)
        if problem := services.workspaces.problems.get(workspace.id):
            health.warnings.append(f"workspace {name}: {problem[1]}")
        elif workspace.state == "running" and not running:
            health.problems.append(f"workspace {name} is not running yet")
        elif running and running.paused:
            health.warnings.append(
                f"workspace {name} is paused, because the storage pool has only {found.pool_free_bytes / GIB:.1f} GB "
                "free. It resumes when there is room: purge a workspace, raise storage.pool_size, or stop and start "
                "it and delete files in it"
            )
    unknown = set(found.volumes) - {workspace.id for workspace in workspaces}
    health.warnings += (f"the volume {volume} belongs to no known workspace, and is kept" for volume in sorted(unknown))
