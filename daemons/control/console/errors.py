"""What a browser is shown when a page fails."""

from urllib.parse import quote, urlencode

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from appliance.door.origins import local_path, parse_label
from appliance.errors import Conflict, Unauthenticated, Unavailable
from daemons.control.console.pages import Visit

_TITLES = {
    401: "Sign in first",
    403: "You cannot open this",
    404: "Nothing is here",
    405: "The console needs JavaScript",
    409: "This is not ready",
    422: "That was not understood",
    429: "Too many tries",
    503: "The appliance is not answering",
}
_BARE = {
    "Not Found": "there is no page at this address",
    "Method Not Allowed": "nothing was changed; let this site run its scripts, then go back and try again",
}


def error_page(request: Request, status: int, message: str) -> Response:
    page = Visit(request)
    if status == Unauthenticated.status and "text/html" in request.headers.get("accept", ""):
        query = request.scope["query_string"].decode("latin-1")
        wanted = local_path(quote(request.scope["path"]) + (f"?{query}" if query else ""))
        return RedirectResponse("/sign-in" + ("" if wanted == "/" else f"?{urlencode({'next': wanted})}"), 303)
    stopped = _stopped_workspace(page, request) if status == Conflict.status else None
    title = _TITLES.get(status, "Something went wrong")
    message, outage = _BARE.get(message, message), status == Unavailable.status
    return page.alone("error", status, title=title, message=message, stopped=stopped, outage=outage)


def _stopped_workspace(page: Visit, request: Request) -> dict[str, str] | None:
    """The one whose editor or preview was asked for, if starting it is up to the caller."""
    site, caller = parse_label(request.query_params.get("to", "")), page.arrival.caller
    directory = page.app.context.directory
    workspace = directory.workspace_of(site.workspace_id) if site else None
    if not (workspace and caller and workspace.state == "stopped" and caller.sees(workspace)):
        return None
    return {"name": workspace.name, "org": directory.org_of(workspace.org_id).name}
