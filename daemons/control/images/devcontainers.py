"""A dev container's image. A build is shared only by those who hand in exactly the same things."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from hashlib import sha256
from typing import Any

import msgspec

from appliance.errors import Conflict
from appliance.images import devcontainer, dockerfile, scripts
from appliance.images.references import parse_reference, parse_user
from appliance.policy.settings import SETTINGS
from daemons.common.threads import KeyedLocks
from daemons.control.context import Context
from daemons.control.directory import Workspace
from daemons.control.images.builder import PROGRAMS, RECEIVE_CONTEXT, Builders, Order
from daemons.control.images.catalogue import Catalogue, Stored
from daemons.control.images.jobs import Job, at_most, shell
from daemons.control.images.templates import Wish

LARGEST_CONTEXT = 16 << 30
_REACH = [key for key in SETTINGS if key.startswith(("egress.", "packages."))]


def read_file(job: Job, workspace: Workspace, folder: str, path: str) -> bytes:
    return at_most(dockerfile.LARGEST_FILE, job.read(workspace, shell(scripts.READ, folder, path)))


def _hashed(pieces: Iterable[bytes], digest: Any) -> Iterator[bytes]:
    size = 0
    for piece in pieces:
        size += len(piece)
        if size > LARGEST_CONTEXT:
            raise Conflict(f"the build's context is over {LARGEST_CONTEXT >> 30} GB; name a smaller one")
        digest.update(piece)
        yield piece


class DevContainers:
    def __init__(self, context: Context, catalogue: Catalogue, builders: Builders) -> None:
        self._context = context
        self._catalogue = catalogue
        self._builders = builders
        self._locks = KeyedLocks()

    def image_for(
        self, job: Job, workspace: Workspace, wish: Wish, config: devcontainer.Config, path: str, afresh: bool
    ) -> Stored:
        directory = self._context.directory
        org, owner = directory.org_of(workspace.org_id), directory.owner(workspace)
        user = devcontainer.user_of([config])
        order = Order(
            f"the dev container of {wish.repo}",
            user=user and parse_user(user),
            may_be_root=self._catalogue.may_be_root(org, workspace.owner_id),
        )
        if not wish.image and (build := devcontainer.build_of(config, path, f"/workspaces/{wish.folder}")):
            order.arguments = {name: devcontainer.as_text(v) for name, v in build.args.items() if v is not None}
            order.target, order.clone = build.target, wish.folder
            content = read_file(job, workspace, wish.folder, build.dockerfile)
            self._builders.take_dockerfile(order, org, owner, content, build.dockerfile)
            pack = shell(scripts.PACK, f"{wish.folder}/{build.context}", *dockerfile.sources("".join(order.dockerfile)))
            return self._cached(job, workspace, order, pack, afresh)
        if wish.image or not config.image:
            # Its user is its own: the one that the file names belongs to another image.
            return self._catalogue.named(org, wish.image) if wish.image else self._catalogue.default(org)
        reference = parse_reference(config.image)
        own = self._catalogue.meant_by(org, workspace.owner_id, reference)
        if own and user in ("", own.user) and self._catalogue.suits(own, org, workspace.owner_id):
            return own
        if own:
            order.dockerfile, order.bases = [f"FROM localhost/{own.name}\n", ""], [own]
        else:
            order.reference = reference
        return self._cached(job, workspace, order, None, afresh)

    def _recipe(self, workspace: Workspace, order: Order, context_digest: str) -> str:
        """All that a builder is given, and what it may reach. A name or a commit would be only someone's claim."""
        policies, org = self._context.policies, self._context.directory.org_of(workspace.org_id)
        own_rules = any(rule.scope == workspace.owner_id for rule in policies.compiled(org).rules)
        layers = policies.layers(org, workspace.owner_id)
        reach = [own_rules and workspace.owner_id, [layers.effective(key).value for key in _REACH]]
        bases = [base.digest for base in (self._catalogue.default(org), *order.bases)]
        given = [replace(order, source="", bases=[]), bases, context_digest, reach, list(PROGRAMS.values())]
        return sha256(msgspec.json.encode(given, order="sorted")).hexdigest()

    def _cached(self, job: Job, workspace: Workspace, order: Order, pack: list[str] | None, afresh: bool) -> Stored:
        directory, seen = self._context.directory, sha256()
        for _ in _hashed(job.read(workspace, pack) if pack else (), seen):
            pass
        recipe = self._recipe(workspace, order, seen.hexdigest())
        with ExitStack() as turn:
            waited = False
            while not turn.enter_context(self._locks.hold((workspace.org_id, recipe), wait=False)):
                if not waited:
                    job.log.say("Waiting for the same build, which is under way")
                waited = True
                time.sleep(0.25)
                turn.close()
                job.still()
            for found in () if afresh else self._catalogue.where("org_id = ? AND recipe = ?", workspace.org_id, recipe):
                job.log.say("The dev container is unchanged, so its image is used again")
                return found
            job.log.say(f"Pulling {order.reference}" if order.reference else "Building the dev container's image")
            org, owner, sent = directory.org_of(workspace.org_id), directory.owner(workspace), sha256()
            with self._builders.builder(job, org, owner, order) as builder:
                if pack:
                    job.send(builder, shell(RECEIVE_CONTEXT), _hashed(job.read(workspace, pack), sent))
                # By what was really sent, since the workspace could have shown one thing and sent another.
                order.recipe = self._recipe(workspace, order, sent.hexdigest())
                return self._builders.finish(job, builder, order)
