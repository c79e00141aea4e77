"""What a new workspace is to have: its template's choices, its creator's, and its owner's dotfiles."""

from typing import NamedTuple

import msgspec

from appliance.audit.events.images import DotfilesChanged, TemplateChanged
from appliance.errors import Conflict, Invalid, NotFound
from appliance.git.names import parse_repository
from appliance.images.description import check_environment
from appliance.names import parse_name
from appliance.policy.settings import nearest
from daemons.control.context import Context
from daemons.control.directory import Actor, Member, Org
from daemons.control.images.catalogue import Catalogue
from daemons.control.sizes import Sizes

MOST_TEMPLATES = 200
NO_DEVCONTAINER = "none"


def parse_config_path(text: str) -> str:
    path = text.strip().replace("\\", "/").removeprefix("./")
    if path.startswith("/") or ".." in path.split("/") or not path.isprintable():
        raise Invalid(f"{path[:80]!r} is not a path in the repository, like .devcontainer/api/devcontainer.json")
    return path


class Wish(msgspec.Struct, frozen=True, kw_only=True):
    repo: str | None = None
    image: str | None = None
    devcontainer: str | None = None
    """The path of its devcontainer.json, or `none`."""
    size: str | None = None
    env: dict[str, str] = {}
    command: str | None = None

    @property
    def folder(self) -> str:
        """The clone's, in the home folder."""
        return parse_repository(self.repo).name.rpartition("/")[2] if self.repo else ""


class Template(NamedTuple):
    name: str
    description: str
    wish: Wish


class Dotfiles(NamedTuple):
    repository: str
    command: str


class Templates:
    def __init__(self, context: Context, catalogue: Catalogue, sizes: Sizes) -> None:
        self._context = context
        self._store = context.store
        self._catalogue = catalogue
        self._sizes = sizes

    def resolved(self, org: Org, wish: Wish, template: str | None) -> Wish:
        """What is stated wins over the template."""
        stated = {key: value for key, value in msgspec.structs.asdict(wish).items() if value not in (None, {})}
        base = Wish() if template is None else self.named(org, template).wish
        return self._checked(org, msgspec.structs.replace(base, **stated))

    def _checked(self, org: Org, wish: Wish) -> Wish:
        check_environment(wish.env)
        path = wish.devcontainer and parse_config_path(wish.devcontainer)
        if path and path != NO_DEVCONTAINER and wish.repo is None:
            raise Invalid("a dev container is read from a repository; name one with --repo")
        return msgspec.structs.replace(
            wish,
            repo=None if wish.repo is None else parse_repository(wish.repo).short,
            image=None if wish.image is None else self._catalogue.named(org, wish.image).name,
            size=None if wish.size is None else self._sizes.named(org, wish.size).name,
            devcontainer=path,
        )

    def of(self, org: Org) -> list[Template]:
        rows = self._store.execute("SELECT name, description, wish FROM templates WHERE org_id = ? ORDER BY 1", org.id)
        return [Template(name, text, msgspec.json.decode(wish, type=Wish)) for name, text, wish in rows]

    def named(self, org: Org, text: str) -> Template:
        name, every = parse_name(text, "template"), {each.name: each for each in self.of(org)}
        if name not in every:
            raise NotFound(f"{org.name} has no template named {name}: {nearest(name, list(every))}")
        return every[name]

    def put(self, actor: Actor, org: Org, template: Template) -> Template:
        with self._context.granting:
            name, wish = parse_name(template.name, "template"), self._checked(org, template.wish)
            if len({name, *(each.name for each in self.of(org))}) > MOST_TEMPLATES:
                raise Conflict(f"{org.name} has {MOST_TEMPLATES} templates, which is the limit; remove one first")
            row = (org.id, name, template.description, wish.image, msgspec.json.encode(wish))
            event = TemplateChanged(
                **org.by(actor.name), name=name, removed=False, image=wish.image, repository=wish.repo
            )
            with self._context.journal.change([event], waits=True):
                self._store.put("templates", row, "REPLACE")
        return Template(name, template.description, wish)

    def remove(self, actor: Actor, org: Org, text: str) -> None:
        name = self.named(org, text).name
        event = TemplateChanged(**org.by(actor.name), name=name, removed=True, image=None, repository=None)
        with self._context.journal.change([event], waits=False):
            self._store.execute("DELETE FROM templates WHERE org_id = ? AND name = ?", org.id, name)

    def dotfiles(self, member_id: str | None) -> Dotfiles | None:
        found = self._store.rows(Dotfiles, "SELECT repository, command FROM dotfiles WHERE member_id = ?", member_id)
        return found[0] if found else None

    def set_dotfiles(self, actor: Actor, member: Member, dotfiles: Dotfiles | None) -> None:
        org, repository = self._context.directory.org_of(member.org_id), dotfiles.repository if dotfiles else None
        event = DotfilesChanged(**org.by(actor.name), member=member.email, repository=repository)
        with self._context.journal.change([event], waits=bool(dotfiles)):
            self._store.execute("DELETE FROM dotfiles WHERE member_id = ?", member.id)
            if dotfiles:
                self._store.put("dotfiles", (member.id, *dotfiles))
