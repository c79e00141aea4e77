"""The chat of a workspace, and the list of histories."""

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from appliance.agent.web import page as client
from daemons.control.api import chat
from daemons.control.api.common import OrgName, SignedIn
from daemons.control.console import assets
from daemons.control.console.pages import Page, security_policy

router = APIRouter(include_in_schema=False)


@router.get("/orgs/{org}/chats")
def histories(page: Page, caller: SignedIn, org: OrgName) -> Response:
    return page.show("chats", org, histories=page.slice(chat.list_histories(page.app, caller, org)))


@router.get("/orgs/{org}/workspaces/{name}/chat")
def conversation(page: Page, caller: SignedIn, org: OrgName, name: str) -> Response:
    access = page.app.chats
    seat = access.seat(org, name)
    access.require(caller, seat, "read")
    workspace, here = access.workspace(seat), f"/orgs/{seat.org.name}"
    works, readers = access.may(caller, seat, "work"), " and ".join(f"{role}s" for role in access.readers(seat))
    offers = access.offers(workspace) if workspace and works else []
    facts = [
        "Tools run in this workspace, and every call is on the organisation's record.",
        f"The organisation's {readers} can read these threads." if readers else "These threads are private to you.",
    ]
    setup = client.Setup(
        base=f"/v1{here}/workspaces/{seat.workspace if workspace else seat.workspace_id}/agent",
        place=seat.workspace,
        back=f"{here}/workspaces/{seat.workspace}" if workspace else f"{here}/chats",
        read_only=not works,
        loosest=access.loosest(seat),
        providers=[offer.provider for offer in offers],
        models=[model for offer in offers for model in offer.models if "*" not in model],
        facts=facts if works else ["You can read these threads, and not change them."],
        warnings=["There is no model to use yet. An admin stores a key under Credentials."] * (works and not offers),
    )
    document = client.page(f"/static/{assets.version()}", setup)
    return HTMLResponse(document, headers={"content-security-policy": security_policy()})
