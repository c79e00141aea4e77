"""Routes about the host itself."""

from fastapi import APIRouter, Request, Response

from appliance.errors import NotFound
from appliance.wire import hostd
from daemons.control import health
from daemons.control.api.common import Anyone, App, Operator

router = APIRouter(tags=["host"])


@router.get("/status")
def status(app: App, _: Operator) -> health.Health:
    return health.check(app)


@router.get("/ca.crt", response_class=Response, responses={200: {"content": {"application/x-pem-file": {}}}})
def local_authority(app: App, _: Anyone) -> Response:
    pem = app.context.ask_hostd(hostd.ReadAuthority(), hostd.LocalAuthority).pem
    if pem is None:
        raise NotFound("this appliance has no CA of its own: its certificate comes from elsewhere")
    saved_as = f'attachment; filename="{app.context.config.domain}-ca.crt"'
    return Response(pem, media_type="application/x-pem-file", headers={"content-disposition": saved_as})


@router.get("/openapi.json", include_in_schema=False)
def description(_: Anyone, request: Request) -> dict[str, object]:
    described: dict[str, object] = request.app.openapi()
    return described
