"""Routes that take agents' telemetry, and add it up."""

from datetime import date
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from appliance.agent.telemetry.schema import LARGEST_BATCH, Batch
from daemons.control.api.common import Anyone, App, Arrived, OrgName, Overseer
from daemons.control.api.reception import STREAMED
from daemons.control.telemetry import KEPT_DAYS

router = APIRouter(tags=["telemetry"])
Days = Annotated[int, Query(ge=1, le=KEPT_DAYS, description="Up to today, in UTC.")]
_REFERENCE = "#/components/schemas/Telemetry{name}"
_BODY = {"required": True, "content": {"application/json": {"schema": {"$ref": _REFERENCE.format(name="Batch")}}}}


def schemas() -> dict[str, object]:
    """For the API's description, since FastAPI does not know a batch."""
    return {
        f"Telemetry{name}": each
        for name, each in msgspec.json.schema_components([Batch], ref_template=_REFERENCE)[1].items()
    }


class TelemetryView(BaseModel):
    collecting: bool
    endpoint: str = Field(description="For an agent's `telemetry_endpoint`.")
    since: date
    runs: int
    installs: int = Field(description="Distinct ids. Each is replaced every 90 days.")
    totals: dict[str, dict[str, int]] = Field(description="By a batch's field, and then by its value or counter.")


@router.post("/telemetry/{org}", status_code=204, openapi_extra={"requestBody": _BODY})
async def take_batch(app: App, _: Anyone, arrival: Arrived, org: str, request: Request) -> None:
    """It needs no sign-in, and notes none. Any key or value outside the schema gets 400."""
    app.telemetry.admit(arrival.address)
    request.scope[STREAMED], content = True, b""
    try:
        async for piece in request.stream():
            if len(content := content + piece) > LARGEST_BATCH:
                raise HTTPException(413, f"a batch is at most {LARGEST_BATCH >> 10} kB")
    except ClientDisconnect:
        raise HTTPException(400, "the batch was cut short") from None
    await run_in_threadpool(app.telemetry.take, org, content)


@router.get("/orgs/{org}/telemetry")
def report_telemetry(app: App, _: Overseer, arrival: Arrived, org: OrgName, days: Days = 30) -> TelemetryView:
    telemetry, found = app.telemetry, app.context.directory.org(org)
    totals = telemetry.totals(found, since := telemetry.first_of(days))
    return TelemetryView(
        collecting=telemetry.collects(found),
        endpoint=f"{arrival.origin}/v1/telemetry/{found.name}",
        since=since,
        runs=sum(totals.get("surface", {}).values()),
        installs=telemetry.installs(found, since),
        totals=totals,
    )
