"""An organisation's images: their names, the cache of dev containers' builds, and the space that they take."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import msgspec

from appliance.audit.events.images import ImageRemoved
from appliance.config import GIB, Image
from appliance.errors import Conflict, Forbidden, NotFound, Unavailable
from appliance.images.description import DEFAULT
from appliance.images.references import LOCAL, own_name
from appliance.names import SYSTEM, parse_name
from appliance.policy.settings import NO_LIMIT
from appliance.wire import hostd
from daemons.control.context import Context
from daemons.control.directory import PRESENT, Org
from daemons.control.identity.accounts import Caller

USER_LABEL = "appliance.user"
"""Whom a workspace runs as, where an image that was built on one of ours names no user."""
CACHE_SECONDS = 14 * 86400
MOST_IMAGES = 500


class Origin(msgspec.Struct):
    """What the image's own configuration said, which an image that is built on it inherits."""

    id: str = ""
    user: str = ""
    folder: str = ""
    labels: dict[str, str] = {}


class Stored(NamedTuple):
    digest: str
    org_id: str
    name: str | None
    recipe: str | None
    source: str
    creator: str
    creator_id: str | None
    by_admin: int
    user: str
    encoded_origin: bytes
    size: int
    created: float
    used: float

    @property
    def origin(self) -> Origin:
        return msgspec.json.decode(self.encoded_origin, type=Origin)

    def is_from(self, caller: Caller) -> bool:
        return caller.member_id is not None and caller.member_id == self.creator_id


class Catalogue:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store
        self._held = Counter[str]()

    def where(self, condition: str, *values: object) -> list[Stored]:
        return self._store.rows(Stored, f"SELECT * FROM images WHERE {condition} ORDER BY name, used", *values)

    def default(self, org: Org) -> Stored:
        digest = self._context.survey().default_image
        if digest is None:
            raise Unavailable("there is no default image; run `appliance install` to build it")
        origin = msgspec.json.encode(Origin(labels={USER_LABEL: "dev"}))
        return Stored(digest, org.id, DEFAULT, None, "the installer", SYSTEM, None, 1, "dev", origin, 0, 0, 0)

    def named(self, org: Org, text: str) -> Stored:
        if "/" in text.removeprefix(LOCAL) or ":" in text:
            raise NotFound(f"import {text[:80]} first, with `appliance image import NAME {text[:80]}`, and give NAME")
        name = parse_name(text.removeprefix(LOCAL), "image")
        for found in [self.default(org)] if name == DEFAULT else self.where("org_id = ? AND name = ?", org.id, name):
            return found
        raise NotFound(f"{org.name} has no image named {name}; see `appliance image list`")

    def meant_by(self, org: Org, member_id: str | None, reference: str) -> Stored | None:
        """A colleague's image must be asked for as `localhost/NAME`, or they could stand in for a public one."""
        name = own_name(reference)
        if name and (name == DEFAULT or reference.startswith(LOCAL)):
            return self.named(org, name)
        trusted = self.where("org_id = ? AND name = ? AND (by_admin OR creator_id = ?)", org.id, name, member_id)
        return trusted[0] if trusted else None

    def described(self, digest: str) -> Image:
        image: Image = self._context.ask_hostd(hostd.ReadImage(digest), hostd.ImageRead).image
        return image

    def may_be_root(self, org: Org, member_id: str | None) -> bool:
        return self._context.policies.layers(org, member_id).trait("sudo") == "yes"

    def suits(self, stored: Stored, org: Org, member_id: str | None) -> bool:
        return self.may_be_root(org, member_id) or self.described(stored.digest).uid != 0

    def require_suits(self, stored: Stored, org: Org, member_id: str | None) -> None:
        if not self.suits(stored, org, member_id):
            raise Forbidden(
                f"the user of the image {stored.name} is root, which the strict profile does not allow; "
                "import or build it with `--user dev`"
            )

    @contextmanager
    def holding(self, stored: Stored) -> Iterator[None]:
        """Keeps it until a workspace does."""
        with self._store.transaction():
            statement = "UPDATE images SET used = ? WHERE digest = ? AND coalesce(name, recipe) NOTNULL RETURNING 1"
            if stored.name != DEFAULT and not self._store.execute(statement, time.time(), stored.digest):
                raise Conflict("the image was removed or replaced just now; try again")
            self._held[stored.digest] += 1
        try:
            yield
        finally:
            self._let_go(stored)

    def _let_go(self, stored: Stored) -> None:
        with self._store.transaction():
            self._held -= Counter([stored.digest])

    def require_may_name(self, caller: Caller, org: Org, name: str) -> None:
        if name == DEFAULT:
            raise Conflict(f"`{DEFAULT}` is the installer's image; choose another name")
        for found in () if caller.administers else self.where("org_id = ? AND name = ?", org.id, name):
            if not found.is_from(caller) or found.by_admin:
                raise Forbidden(
                    f"the image {name} is {found.creator}'s; only they or an admin can replace or remove it"
                )
            if templates := self._templates_with(found):
                raise Forbidden(f"the template {templates} uses {name}, so only an admin can replace or remove it")

    def _templates_with(self, stored: Stored) -> str | None:
        statement = "SELECT group_concat(name, ', ') FROM templates WHERE org_id = ? AND image_name = ?"
        names: str | None = self._store.value(statement, stored.org_id, stored.name)
        return names

    @contextmanager
    def adding(self, stored: Stored) -> Iterator[None]:
        """The row comes before the files, so that whatever a crash leaves is swept away."""
        with self._store.transaction():
            self._store.put("images", stored._replace(name=None, recipe=None))
            self._held[stored.digest] += 1
        try:
            yield
        finally:
            self._let_go(stored)

    def publish(self, stored: Stored) -> None:
        """It takes the name or recipe from any earlier image."""
        for column, value in (("name", stored.name), ("recipe", stored.recipe)):
            statement = f"UPDATE images SET {column} = NULL WHERE org_id = ? AND {column} = ?"
            self._store.execute(statement, stored.org_id, value)
        self._store.put("images", stored, "REPLACE")

    def require_room(self, org: Org, size: int) -> None:
        """Builds that nothing uses make way, the oldest first."""
        limit = self._context.policies.layers(org).effective("quota.images_gb").value
        while True:
            with self._store.transaction():
                every, kept = self.where("org_id = ?", org.id), self._in_use()
                taken = sum(each.size for each in every)
                if len(every) <= MOST_IMAGES and (limit == NO_LIMIT or taken + size <= float(limit) * GIB):
                    return
                spare = next((each for each in every if not each.name and each.digest not in kept), None)
                if spare is None:
                    raise Conflict(
                        f"{org.name} has no room for the image: its images take {taken / GIB:.1f} GB, this one needs "
                        f"{size / GIB:.1f}, and the limits are {MOST_IMAGES} images and quota.images_gb ({limit}). "
                        "Remove one with `appliance image rm`"
                    )
                self._retire(spare)
            self._delete(spare)

    def workspaces_on(self, stored: Stored) -> int:
        statement = f"SELECT count(*) FROM workspaces WHERE image = ? AND org_id = ? AND {PRESENT}"
        return int(self._store.value(statement, stored.digest, stored.org_id))

    def remove(self, caller: Caller, org: Org, stored: Stored) -> bool:
        """Return whether its files are gone too."""
        with self._context.journal.change(
            [ImageRemoved(**org.by(caller.name), name=stored.name, image=stored.digest)], waits=False
        ):
            if stored.name:
                self.require_may_name(caller, org, stored.name)
            if templates := self._templates_with(stored):
                raise Conflict(f"the template {templates} uses {stored.name}; change or remove that first")
            self._retire(stored)
        self._context.journal.settle()
        self.sweep()
        return not self.where("digest = ?", stored.digest)

    def _retire(self, stored: Stored) -> None:
        self._store.execute("UPDATE images SET name = NULL, recipe = NULL WHERE digest = ?", stored.digest)

    def _delete(self, stored: Stored) -> None:
        self._context.tell_hostd(hostd.RemoveImage(stored.digest))
        self._store.execute("DELETE FROM images WHERE digest = ?", stored.digest)

    def _in_use(self) -> set[str]:
        return {digest for (digest,) in self._store.execute("SELECT DISTINCT image FROM held_images")} | set(self._held)

    def sweep(self) -> None:
        with self._store.transaction():
            condition = "org_id NOT IN (SELECT id FROM orgs) OR (name ISNULL AND (recipe ISNULL OR used < ?))"
            stale = self.where(condition, time.time() - CACHE_SECONDS)
            kept = self._in_use() if stale else set()
            unused = [each for each in stale if each.digest not in kept]
            for each in unused:
                self._retire(each)
        for each in unused:
            self._delete(each)
