"""Every page of the console."""

from daemons.control.console import (
    approvals,
    assets,
    boundary,
    computers,
    entry,
    git,
    images,
    packages,
    people,
    platform,
    policy,
    record,
    telemetry,
    workspaces,
)

ROUTERS = [
    each.router
    for each in (
        assets,
        entry,
        workspaces,
        images,
        approvals,
        policy,
        people,
        computers,
        git,
        packages,
        record,
        boundary,
        platform,
        telemetry,
    )
]
