"""Events of images, of setting workspaces up, and of templates and dotfiles."""

from appliance.audit.events.base import Event


class ImageBegun(Event, kw_only=True, tag="workspace.image.begin"):
    """An import or a build began. What it reaches is recorded under its builder, the workspace named here."""

    job: str
    name: str | None
    made_from: str


class ImageMade(Event, kw_only=True, tag="workspace.image.end"):
    """An import or a build ended. `oci_id` is the image's id as its builder reported it."""

    job: str
    name: str | None
    image: str | None = None
    oci_id: str | None = None
    size: int | None = None


class ImageRemoved(Event, kw_only=True, tag="workspace.image.remove"):
    """An image was removed. Its files go once no volume or snapshot uses it."""

    name: str | None
    image: str


class WorkspaceSetUp(Event, kw_only=True, tag="workspace.setup"):
    """A workspace's dev container, template and dotfiles were applied."""

    job: str
    image: str
    not_honoured: list[str]


class TemplateChanged(Event, kw_only=True, tag="workspace.template"):
    """A template was stored or removed. Its command and variables may hold secrets, and are left out."""

    name: str
    removed: bool
    image: str | None
    repository: str | None


class DotfilesChanged(Event, kw_only=True, tag="workspace.dotfiles"):
    """A member's dotfiles were set or removed."""

    member: str
    repository: str | None


ImageEvent = ImageBegun | ImageMade | ImageRemoved | WorkspaceSetUp | TemplateChanged | DotfilesChanged
