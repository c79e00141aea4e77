"""The API's OpenAPI description: what FastAPI finds, with who may call each route and how errors read."""

from collections.abc import Iterable
from typing import Any

from fastapi import FastAPI

from appliance.policy.roles import Need
from daemons.control.api import telemetry

_ERROR = {"type": "object", "required": ["error"], "properties": {"error": {"type": "string"}}}
_REFUSAL = {
    "description": "`error` names the cause, and the mend where there is one.",
    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}},
}


def complete(app: FastAPI, needs: Iterable[tuple[str, str, Need]]) -> dict[str, Any]:
    described = FastAPI.openapi(app)
    components = described["components"]
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    components["schemas"] |= {"Error": _ERROR, **telemetry.schemas()}
    for unused in ("HTTPValidationError", "ValidationError"):
        components["schemas"].pop(unused, None)
    for method, path, need in needs:
        if operation := described["paths"].get(path, {}).get(method.lower()):
            operation["responses"].pop("422", None)
            operation["responses"] |= {"4XX": _REFUSAL, "5XX": _REFUSAL}
            operation["security"] = [] if need is Need.NOTHING else [{"token": []}]
            operation["x-caller"] = need.value
    return described
