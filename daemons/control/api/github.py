"""Routes for the GitHub Apps, which belong to the operator and to no organisation."""

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from fastapi import APIRouter
from pydantic import BaseModel, Field, SecretStr

from appliance.errors import ApplianceError, Invalid
from appliance.git.app import NEEDED, USEFUL, lacking
from appliance.git.names import parse_git_host
from appliance.wire import hostd
from daemons.control.api.common import App, Body, Operator

router = APIRouter(tags=["git"])


class NewApp(Body):
    """An existing App's id and private key, or the code that GitHub gave for a manifest."""

    app_id: int | None = Field(None, ge=1, lt=1 << 53)
    key: SecretStr | None = None
    code: SecretStr | None = None


class InstallationView(BaseModel):
    owner: str
    repositories: str
    org: str | None
    problem: str | None


class AppView(BaseModel):
    host: str
    app_id: int
    name: str | None = None
    install_url: str | None = None
    problem: str | None = None
    installations: list[InstallationView] = []


def _checked_key(written: str) -> str:
    pem = written.removeprefix("\ufeff").strip()
    try:
        if isinstance(load_pem_private_key(pem.encode(), None), RSAPrivateKey):
            return pem
    except (ValueError, TypeError, UnsupportedAlgorithm):
        pass
    raise Invalid("that is not an App's private key: give the .pem file that GitHub made, with no passphrase")


def _view(app: App, host: str, found: hostd.App) -> AppView:
    orgs = {row.owner: app.context.directory.org_of(row.org_id).name for row in app.git_hosts.bindings_on(host)}

    def problem(permissions: dict[str, str]) -> str | None:
        missing = lacking(permissions, NEEDED | USEFUL)
        return f"lacks {missing}" if missing else None

    installations = [
        InstallationView(
            owner=each.account.login.lower(),
            repositories=each.repository_selection,
            org=orgs.pop(each.account.login.lower(), None),
            problem="suspended" if each.suspended_at else problem(each.permissions),
        )
        for each in found.installations
        if each.account.login
    ]
    gone = [
        InstallationView(owner=owner, repositories="none", org=org, problem="not installed")
        for owner, org in orgs.items()
    ]
    return AppView(
        host=host,
        app_id=found.id,
        name=found.slug,
        install_url=f"{found.html_url}/installations/new",
        problem=problem(found.permissions),
        installations=installations + gone,
    )


@router.get("/github")
def list_apps(app: App, _: Operator) -> list[AppView]:
    """Each host is asked afresh."""
    views = []
    for host, app_id in app.git_hosts.apps().items():
        try:
            views.append(_view(app, host, app.git_hosts.inspect(host)))
        except ApplianceError as error:
            views.append(AppView(host=host, app_id=app_id, problem=str(error)))
    return views


@router.put("/github/{host}")
def connect_app(app: App, caller: Operator, host: str, body: NewApp) -> AppView:
    """An App that GitHub does not accept, or that lacks a permission, replaces nothing."""
    request = hostd.StageApp(parse_git_host(host), caller.name)
    if body.code and not (body.app_id or body.key):
        request.code = body.code.get_secret_value()
    elif body.app_id and body.key and not body.code:
        request.app_id, request.key = body.app_id, _checked_key(body.key.get_secret_value())
    else:
        raise Invalid("give an App's id and its key together, or a manifest's code alone")
    return _view(app, request.host, app.git_hosts.connect(request))


@router.delete("/github/{host}", status_code=204)
def disconnect_app(app: App, caller: Operator, host: str) -> None:
    app.git_hosts.disconnect(caller, parse_git_host(host))
