"""The services of this package, put together."""

from daemons.control.context import Context
from daemons.control.images.builder import Builders
from daemons.control.images.catalogue import Catalogue
from daemons.control.images.devcontainers import DevContainers
from daemons.control.images.jobs import Jobs
from daemons.control.images.moves import Moves
from daemons.control.images.setups import Setups
from daemons.control.images.templates import Templates
from daemons.control.refusals import Refusals
from daemons.control.snapshots import Snapshots
from daemons.control.workspaces import Workspaces

SWEEP_SECONDS = 5


class Images:
    def __init__(self, context: Context, workspaces: Workspaces, snapshots: Snapshots, refusals: Refusals) -> None:
        self.jobs = Jobs(context)
        self.catalogue = Catalogue(context)
        self.templates = Templates(context, self.catalogue, workspaces.sizes)
        self.builders = Builders(context, workspaces, self.catalogue, refusals)
        self.moves = Moves(context, snapshots, self.catalogue)
        containers = DevContainers(context, self.catalogue, self.builders)
        self.setups = Setups(context, workspaces, self.jobs, self.catalogue, self.templates, containers, self.moves)

    def sweep(self) -> None:
        self.builders.remove_abandoned()
        self.jobs.sweep()
        self.catalogue.sweep()
