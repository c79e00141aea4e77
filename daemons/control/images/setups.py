"""Setting a workspace up. It begins on the default image, so it opens whichever later step fails."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import msgspec

from appliance.audit.events.images import WorkspaceSetUp
from appliance.errors import Conflict, Invalid
from appliance.git.names import parse_repository
from appliance.images import devcontainer, scripts
from appliance.images.description import DEFAULT
from appliance.images.devcontainer import Config, Variables
from appliance.names import SYSTEM
from appliance.wire import hostd
from daemons.control.context import Context
from daemons.control.directory import Member, Org, Workspace
from daemons.control.identity.accounts import Caller
from daemons.control.images import lifecycle
from daemons.control.images.catalogue import Catalogue, Stored
from daemons.control.images.devcontainers import DevContainers, read_file
from daemons.control.images.jobs import Job, Jobs, at_most, shell
from daemons.control.images.lifecycle import Applied, Steps
from daemons.control.images.moves import Moves
from daemons.control.images.templates import NO_DEVCONTAINER, Templates, Wish, parse_config_path
from daemons.control.workspaces import Workspaces


class Setups:
    def __init__(
        self,
        context: Context,
        workspaces: Workspaces,
        jobs: Jobs,
        catalogue: Catalogue,
        templates: Templates,
        containers: DevContainers,
        moves: Moves,
    ) -> None:
        self._context, self._store, self._directory = context, context.store, context.directory
        self._workspaces, self._jobs, self._moves = workspaces, jobs, moves
        self._catalogue, self._templates, self._containers = catalogue, templates, containers
        workspaces.amenders.append(self._amend)
        workspaces.on_start.append(self._started)

    def of(self, workspace_id: str) -> tuple[Wish, Applied]:
        rows = self._store.execute("SELECT wish, applied FROM setups WHERE workspace_id = ?", workspace_id)
        wish, applied = rows[0] if rows else (b"{}", b"{}")
        return msgspec.json.decode(wish, type=Wish), msgspec.json.decode(applied, type=Applied)

    def _save(self, workspace: Workspace, wish: Wish, applied: Applied) -> None:
        self._store.put("setups", (workspace.id, *map(msgspec.json.encode, (wish, applied))), "REPLACE")

    def _amend(self, workspace: Workspace, spec: hostd.WorkspaceSpec) -> hostd.WorkspaceSpec:
        wish, applied = self.of(workspace.id)
        return msgspec.structs.replace(spec, env=wish.env | applied.env | spec.env)

    def _started(self, workspace: Workspace) -> None:
        def work(job: Job) -> None:
            steps = Steps(job, workspace)
            steps.probe(self._catalogue.described(workspace.image), applied.probe)
            steps.run_on_start(applied)
            if steps.problems:
                raise Conflict(steps.problems[0])

        applied = self.of(workspace.id)[1]
        if applied.on_start and not self._jobs.where(
            "workspace_id = ? AND kind = 'setup' AND state = 'running'", workspace.id
        ):
            org = self._directory.org_of(workspace.org_id)
            self._jobs.start(Caller(SYSTEM), org, "start", workspace.name, work, workspace.id)

    @contextmanager
    def first_image(self, org: Org, owner: Member | None, wish: Wish) -> Iterator[str | None]:
        """What is to be cloned is cloned in the default image, since another may have no git."""
        owner_id = owner.id if owner else None
        if not wish.image:
            yield None
            return
        stored = self._catalogue.named(org, wish.image)
        self._catalogue.require_suits(stored, org, owner_id)
        with self._catalogue.holding(stored):
            yield None if wish.repo or self._templates.dotfiles(owner_id) else stored.digest

    def begin(self, caller: Caller, workspace: Workspace, wish: Wish) -> Job | None:
        """For a new workspace, which has its repository."""
        dotfiles = self._templates.dotfiles(workspace.owner_id)
        if wish != Wish() or dotfiles:
            self._save(workspace, wish, Applied(owes_command=bool(wish.command), owes_dotfiles=bool(dotfiles)))
        if wish.repo or wish.command or wish.env or dotfiles:
            return self._start(caller, workspace, first=True, afresh=False)
        return None

    def update(self, caller: Caller, workspace: Workspace, stored: Stored) -> str | None:
        kept_as = self._moves.move(caller, workspace, stored)
        wish, applied = self.of(workspace.id)
        if wish.image or stored.name != DEFAULT:
            self._save(workspace, msgspec.structs.replace(wish, image=stored.name), applied)
        return kept_as

    def rebuild(self, caller: Caller, workspace: Workspace, path: str | None, afresh: bool) -> Job:
        wish, applied = self.of(workspace.id)
        wish = msgspec.structs.replace(wish, devcontainer=parse_config_path(path) if path else wish.devcontainer)
        if not wish.repo or wish.devcontainer == NO_DEVCONTAINER:
            raise Conflict(f"{workspace.name} was not created from a repository's dev container")
        self._save(workspace, wish, applied)
        return self._start(caller, workspace, first=False, afresh=afresh)

    def _start(self, caller: Caller, workspace: Workspace, first: bool, afresh: bool) -> Job:
        work = partial(self._set_up, workspace=workspace, first=first, afresh=afresh)
        return self._jobs.start(
            caller, self._directory.org_of(workspace.org_id), "setup", workspace.name, work, workspace.id
        )

    def _set_up(self, job: Job, workspace: Workspace, first: bool, afresh: bool) -> None:
        wish, applied = self.of(workspace.id)
        steps = Steps(job, workspace)
        dotfiles = self._templates.dotfiles(workspace.owner_id) if applied.owes_dotfiles else None
        configs: list[Config] = []
        named: dict[str, str] = {}
        install = None
        if dotfiles:
            with steps.trying(f"cloning the dotfiles {dotfiles.repository}"):
                job.run(workspace, shell(scripts.CLONE_DOTFILES, parse_repository(dotfiles.repository).url))
                install = dotfiles.command
        before = len(steps.problems)
        with steps.trying("the dev container"):
            if found := self._find(job, workspace, wish, required=not first):
                configs, applied = self._enter(job, workspace, wish, *found, first, afresh, named)
        if first and wish.image and not configs:
            with steps.trying("the image"):
                org = self._directory.org_of(workspace.org_id)
                self._move(job, workspace, self._catalogue.named(org, wish.image), first)
        ready = len(steps.problems) == before
        workspace = self._workspaces.start(job.caller, workspace) if wish.env or configs else self._now(workspace)
        commands = lifecycle.steps_of(configs, devcontainer.ON_CREATE)
        commands += [("the template's command", wish.command)] if applied.owes_command else []
        if ready and (commands or applied.on_start):
            steps.probe(self._catalogue.described(workspace.image), applied.probe if configs else "loginShell")
            ready = steps.run_in_order(commands, applied.folder if configs else f"./{wish.folder}")
        if ready and applied.owes_command:
            self._note_done(workspace, owes_command=False)
        if install is not None:
            with steps.trying("installing the dotfiles"):
                steps.install_dotfiles(install)
                self._note_done(workspace, owes_dotfiles=False)
        steps.furnish_editor(configs, wish.folder)
        if ready:
            steps.run_on_start(applied)
        if configs or steps.problems or commands or dotfiles or wish.image:
            about = self._directory.about(workspace, job.caller.name) | {"outcome": "error" if steps.problems else "ok"}
            self._context.journal.note(
                WorkspaceSetUp(**about, job=job.row.id, image=workspace.image, not_honoured=list(named)[:100])
            )
        if steps.problems:
            raise Conflict("; ".join(steps.problems))

    def _note_done(self, workspace: Workspace, **owed: bool) -> None:
        wish, applied = self.of(workspace.id)
        self._save(workspace, wish, msgspec.structs.replace(applied, **owed))

    def _now(self, workspace: Workspace) -> Workspace:
        return self._directory.workspace_of(workspace.id) or workspace

    def _find(self, job: Job, workspace: Workspace, wish: Wish, required: bool) -> tuple[str, Any] | None:
        """The path of its devcontainer.json, and what that holds."""
        if not wish.repo or wish.devcontainer == NO_DEVCONTAINER:
            return None
        listed = at_most(4096, job.read(workspace, shell(scripts.FIND_CONFIG, wish.folder)))
        paths = [wish.devcontainer] if wish.devcontainer else listed.decode(errors="replace").split("\0")[:-1]
        if len(paths) > 1:
            raise Invalid(f"there are several ({', '.join(paths[:10])}); choose one with --devcontainer")
        if required and not paths:
            raise Conflict(f"there is no .devcontainer/devcontainer.json in {wish.folder}")
        for path in paths:
            job.log.say(f"Reading {path}")
            return path, devcontainer.load(read_file(job, workspace, wish.folder, path), path)
        return None

    def _enter(
        self,
        job: Job,
        workspace: Workspace,
        wish: Wish,
        path: str,
        document: Any,
        first: bool,
        afresh: bool,
        named: dict[str, str],
    ) -> tuple[list[Config], Applied]:
        """Move it to the dev container's image, and store what lasts. `named` collects what is not honoured."""

        def name(more: dict[str, str]) -> None:
            for key in [key for key in more if key not in named][: 2 * devcontainer.MOST_KEYS - len(named)]:
                named[key] = more[key]
                job.log.say(f"Not honoured: {key}, because {more[key]}")

        early = Variables(f"/workspaces/{wish.folder}", workspace.id, {})
        config, ignored = devcontainer.read(early.fill(document), path)
        name(ignored)
        name({f"${{localEnv:{each[:80]}}}": "there is no local machine; it is empty" for each in sorted(early.unset)})
        stored = self._containers.image_for(job, workspace, wish, config, path, afresh)
        if wish.image and (config.image or config.dockerfile):
            name({"build" if config.dockerfile else "image": f"the image {wish.image} was chosen"})
        if (user := devcontainer.user_of([config]).partition(":")[0]) and user != stored.user and not user.isdecimal():
            name({f"the user {user[:80]}": f"the workspace's user is {stored.user}"})
        image, label = self._catalogue.described(stored.digest), stored.origin.labels.get(devcontainer.LABEL, "")
        documents = [*devcontainer.entries_of(label), document]
        env = image.env | {"HOME": image.home, "USER": image.user}
        # Twice, since remoteEnv and the commands may name what containerEnv sets.
        for stage in range(2):
            variables = Variables(posixpath.join(image.home, wish.folder), workspace.id, env)
            read = [devcontainer.read(variables.fill(each), path) for each in documents]
            configs = [each for each, _ in read]
            env |= lifecycle.variables_of(configs, "container_env") if not stage else {}
        for _, ignored in read[:-1]:
            name({f"{key} in the image's label": why for key, why in ignored.items()})
        applied, ignored = lifecycle.apply(configs, image, wish.folder, self._given(workspace))
        name(ignored)
        earlier = self.of(workspace.id)[1]
        applied.owes_command, applied.owes_dotfiles = earlier.owes_command, earlier.owes_dotfiles
        self._move(job, workspace, stored, first)
        self._save(workspace, wish, applied)
        return configs, applied

    def _given(self, workspace: Workspace) -> dict[str, str]:
        org, owner = self._directory.org_of(workspace.org_id), self._directory.owner(workspace)
        given = [broker.furnishings(org, owner, workspace) for broker in self._context.policies.brokers.values()]
        return {name: value for each in given for name, value in each.env.items()}

    def _move(self, job: Job, workspace: Workspace, stored: Stored, first: bool) -> None:
        if stored.digest != workspace.image:
            job.log.say("Starting on the new image")
            if first:
                job.run(workspace, shell(scripts.DROP_SKELETON))
            self._moves.move(job.caller, workspace, stored)
