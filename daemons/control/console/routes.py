"""Every page of the console."""

from daemons.control.console import (
    approvals,
    assets,
    boundary,
    chat,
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
        chat,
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
