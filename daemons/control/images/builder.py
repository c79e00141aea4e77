"""Making an image in a throwaway workspace, which follows its member's egress policy and has no grant or key."""

import inspect
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from hashlib import sha256
from secrets import token_hex
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import msgspec

from appliance.audit.events.images import ImageBegun, ImageMade
from appliance.config import GIB, MIB, Image
from appliance.errors import ApplianceError, Conflict, Invalid
from appliance.images import devcontainer, dockerfile
from appliance.images.description import LENT_INSIDE, MOUNT_POINTS, ROOT_IN_HOME
from appliance.images.inside import adapt, make
from appliance.images.references import parse_user
from appliance.names import SYSTEM
from appliance.wire import hostd
from daemons.control.context import Context
from daemons.control.directory import BUILDER_PREFIX, PRESENT, Actor, Member, Org, Workspace
from daemons.control.images.catalogue import USER_LABEL, Catalogue, Origin, Stored
from daemons.control.images.jobs import Failed, Job, shell
from daemons.control.refusals import Refusals
from daemons.control.workspaces import Workspaces

MOST_FOR_ONE, MOST_FOR_AN_ORG, MOST_AT_ONCE = 2, 4, 8
MOST_BASES = 8
LARGEST_DISK = 48 * GIB
PROGRAMS = {module: inspect.getsource(module) for module in (make, adapt)}
RECEIVE_ARCHIVE = "mkdir work && cat >work/upload"
RECEIVE_CONTEXT = "mkdir -p work/context && tar --extract --file - --directory work/context --ignore-zeros"
CONTEXT = "work/context"
_ROOT = f"/home/dev/{ROOT_IN_HOME}"

T = TypeVar("T")


@dataclass
class Order:
    """With neither a reference nor a Dockerfile, the builder has been sent an archive."""

    source: str
    name: str | None = None
    recipe: str | None = None
    reference: str = ""
    login: tuple[str, str] | None = None
    dockerfile: list[str] = field(default_factory=list)
    arguments: dict[str, str] = field(default_factory=dict)
    target: str = ""
    bases: list[Stored] = field(default_factory=list)
    user: str = ""
    may_be_root: bool = True
    clone: str = ""
    """The name of the repository that it is built for."""


class _Given(NamedTuple):
    disk_bytes: int
    lent: list[str]


class _Made(Origin):
    env: dict[str, str] = {}


def share_of(free: int, promised: list[int]) -> int:
    """A builder's disk. Builds that write without end fill their own disks, and not the pool, even together."""
    return max(GIB, min(LARGEST_DISK, (free - sum(promised)) // 2) // MIB * MIB)


class Builders:
    def __init__(self, context: Context, workspaces: Workspaces, catalogue: Catalogue, refusals: Refusals) -> None:
        self._context = context
        self._workspaces = workspaces
        self._catalogue = catalogue
        self._refusals = refusals
        self._at_work: dict[str, _Given] = {}
        """By each builder's name."""
        self._busy = Counter[tuple[str | None, ...]]()
        self._turns = threading.Condition()
        workspaces.amenders.append(self._amend)

    def _amend(self, workspace: Workspace, spec: hostd.WorkspaceSpec) -> hostd.WorkspaceSpec:
        if (given := self._at_work.get(workspace.name)) is None:
            return spec
        size = msgspec.structs.replace(spec.size, disk_bytes=given.disk_bytes)
        return msgspec.structs.replace(spec, sudo=True, lent=given.lent, size=size)

    @contextmanager
    def _turn(self, job: Job, org: Org, owner: Member | None) -> Iterator[None]:
        limits = {(org.id, owner and owner.id): MOST_FOR_ONE, (org.id,): MOST_FOR_AN_ORG, (): MOST_AT_ONCE}

        def free() -> bool:
            return all(self._busy[whose] < most for whose, most in limits.items())

        with self._turns:
            if not free():
                job.log.say("Waiting for other builds to finish")
            while not self._turns.wait_for(free, 0.5):
                job.still()
            self._busy.update(list(limits))
        try:
            yield
        finally:
            with self._turns:
                self._busy -= Counter(list(limits))
                self._turns.notify_all()

    def take_dockerfile(self, order: Order, org: Org, owner: Member | None, content: bytes, name: str) -> None:
        text = dockerfile.decoded(content, name)
        order.dockerfile = dockerfile.stages(text, name)
        named = sorted(dockerfile.bases(text, order.arguments))[:100]
        found = [self._catalogue.meant_by(org, owner.id if owner else None, each) for each in named]
        order.bases = list(dict.fromkeys(filter(None, found)))
        if len(order.bases) > MOST_BASES:
            raise Invalid(f"{name} uses over {MOST_BASES} of the organisation's images")

    @contextmanager
    def builder(self, job: Job, org: Org, owner: Member | None, order: Order) -> Iterator[Workspace]:
        name = BUILDER_PREFIX + token_hex(6)
        self._catalogue.require_room(org, 1)
        with self._turn(job, org, owner), ExitStack() as afterwards:
            free = self._context.survey().pool_free_bytes
            with self._turns:
                self._at_work[name] = _Given(
                    share_of(free, [each.disk_bytes for each in [*self._at_work.values()]]), []
                )
            afterwards.callback(self._at_work.pop, name)
            builder = self._workspaces.create(job.caller, org, name, owner)
            afterwards.callback(self._dismiss, builder)
            about = self._about(job, builder, order)
            self._context.journal.record([ImageBegun(**about, made_from=order.source)])
            try:
                yield builder
            except ApplianceError as error:
                # The record holds no output of the build, which may quote a secret.
                self._context.journal.note(ImageMade(**about, outcome="error", reason="its log says why it failed"))
                refused = [each.reason for each in self._refusals.latest(builder)[-3:]]
                mend = ". An admin lets builds reach a host with `appliance egress allow HOST`" if refused else ""
                raise type(error)("; ".join([str(error), *refused]) + mend) from error

    def _about(self, job: Job, builder: Workspace, order: Order) -> dict[str, Any]:
        return self._context.directory.about(builder, job.caller.name) | {"job": job.row.id, "name": order.name}

    def _dismiss(self, builder: Workspace) -> None:
        with suppress(ApplianceError):
            self._workspaces.remove(Actor(SYSTEM), builder)

    def remove_abandoned(self) -> None:
        statement = f"SELECT * FROM workspaces WHERE name LIKE '{BUILDER_PREFIX}%' AND {PRESENT}"
        for builder in self._context.store.rows(Workspace, statement):
            if builder.name not in self._at_work:
                self._dismiss(builder)

    def _program(self, job: Job, builder: Workspace, program: ModuleType, order: object, answer: type[T]) -> T:
        command = ["sudo", "--preserve-env", "python3", "-I", "-c", PROGRAMS[program]]
        try:
            said = job.run(builder, command, stdin=msgspec.json.encode(order), answers=True)
            return msgspec.json.decode(said, type=answer)
        except Failed as error:
            last = job.log.last_words()
            raise Conflict(last[7:] if last.lower().startswith("error: ") else f"{error}: {last}") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise Conflict("the builder did not describe its image") from None

    def _lend(self, builder: Workspace, bases: Iterable[Stored]) -> dict[str | None, object]:
        if digests := [base.digest for base in bases]:
            self._workspaces.stop(Actor(SYSTEM), builder)
            self._at_work[builder.name] = self._at_work[builder.name]._replace(lent=digests)
            self._workspaces.start(Actor(SYSTEM), builder)
        return {
            base.name: msgspec.structs.asdict(base.origin)
            | {"root": f"{LENT_INSIDE}/{base.digest}", "env": self._catalogue.described(base.digest).env}
            for base in bases
        }

    def finish(self, job: Job, builder: Workspace, order: Order) -> Stored:
        with ExitStack() as held:
            for base in order.bases:
                held.enter_context(self._catalogue.holding(base))
            asked = {key: getattr(order, key) for key in ("reference", "login", "dockerfile", "arguments", "target")}
            asked |= {"bases": self._lend(builder, order.bases), "labels": [devcontainer.LABEL, USER_LABEL]}
            made = self._program(job, builder, make, asked | {"root": _ROOT}, _Made)
        label = made.labels.get(devcontainer.LABEL, "")
        entries = devcontainer.entries_of(label)
        labelled = [devcontainer.read(each, devcontainer.IN_LABEL)[0] for each in entries]
        user = order.user or devcontainer.user_of(labelled) or made.user or made.labels.get(USER_LABEL) or "root"
        asked = {"root": _ROOT, "mount_points": MOUNT_POINTS, "env": made.env, "may_be_root": order.may_be_root}
        asked |= {"user": parse_user(user), "own_user": user == (made.user or "root"), "clone": order.clone}
        image = self._program(job, builder, adapt, asked, Image)
        job.run(builder, shell("sudo rm -rf work"))
        labels = {devcontainer.LABEL: label, USER_LABEL: image.user}
        origin = Origin(made.id[:80], made.user[:80], made.folder[:4096], labels)
        return self._seal(job, builder, order, image, origin)

    def _seal(self, job: Job, builder: Workspace, order: Order, image: Image, origin: Origin) -> Stored:
        context, now = self._context, time.time()
        org, caller = context.directory.org_of(builder.org_id), context.accounts.afresh(job.caller)
        # Never the builder's word alone, or one that lied could take another image's place.
        digest = sha256(f"{builder.id} {origin.id}".encode()).hexdigest()
        stored = Stored(
            *(digest, org.id, order.name, order.recipe, order.source, caller.name, caller.member_id),
            *(caller.administers, image.user, msgspec.json.encode(origin), 0, now, now),
        )
        self._workspaces.stop(Actor(SYSTEM), builder)
        with self._catalogue.adding(stored):
            sealing = hostd.SealImage(builder.id, builder.uid_slot, digest, image)
            stored = stored._replace(size=context.ask_hostd(sealing, hostd.Sealed).size_bytes)
            event = ImageMade(**self._about(job, builder, order), image=digest, oci_id=origin.id, size=stored.size)
            with context.granting:
                self._catalogue.require_room(org, stored.size)
                if order.name:
                    self._catalogue.require_may_name(caller, org, order.name)
                with context.journal.change([event], waits=True):
                    self._catalogue.publish(stored)
        job.log.say(f"The image takes {stored.size / 1e6:,.0f} MB, and its user is {image.user}")
        return stored
