"""Who may use each route, written apart from what the routes say of themselves.

Each is aimed at one organisation: its workspace `mine` is the owner's, and `target@` is a further member.
"""

from typing import NamedTuple

from tests.e2e.web_driving import PASSWORD

FOREIGNERS = {"foreign member", "foreign admin", "foreign auditor"}
OPERATOR = {"operator"}
ADMINS = OPERATOR | {"admin"}
OVERSEERS = ADMINS | {"auditor"}
ORG = OVERSEERS | {"owner", "colleague"}
WORKERS = ORG - {"auditor"}
PEOPLE = ORG | FOREIGNERS
OWNER = {"owner"}
READING = {"admin's reading token"}
ATTACHING = {"owner's attach token"}
EVERYONE = PEOPLE | READING | ATTACHING | {"nobody"}

TARGET = "target@routes.test"
IN_PATHS = {
    "name": "mine", "email": TARGET, "port": 3000, "right": "operator", "key": "gate.force", "host": "ghe.lab.test",
    "route": "threads", "via": "none", "label": "mark", "computer": "none", "edition": "any", "file": "console.css",
}  # fmt: skip
O, W = "/v1/orgs/{org}", "/v1/orgs/{org}/workspaces/{name}"  # noqa: E741
C = "/v1/computers/{computer}"


class Case(NamedTuple):
    allowed: set[str]
    body: object = None
    query: str = ""
    paths: dict = {}
    """In place of those in IN_PATHS."""
    before: tuple = ()
    """What root does first, so that each allowed caller finds the same: a method, a path and a body."""
    status: int | None = None
    """What an allowed caller gets, where going all the way is another test's job."""
    websocket: bool = False


def _each(allowed, *routes, **fields):
    return dict.fromkeys(routes, Case(allowed, **fields))


_RULE, _GATE_RULE, _REPO = {"hosts": "routes.test"}, {"kind": "path", "name": "x"}, {"repositories": ["routes/app"]}
_ENDPOINT = {"url": "https://keyless-models.lab.test/v1"}
_ENROLMENT = {"secret": "none", "name": "any", "public_key": "0" * 64, "system": "any", "version": "1"}
_BLOCK, _LOGIN = {"kind": "block", "packages": ["routes@1.0.0"]}, {"host": "npm.lab.test", "secret": "v"}
_IMAGE, _DEFAULT = f"{O}/images/{{name}}", {"name": "default"}
_SPARE, _NO_LINK = {"name": "spare"}, {"secret": "none"}
_MARK, _REMOVING = {"label": "mark"}, ("DELETE", W, None)

API = {
    **_each(EVERYONE, "GET /v1/ca.crt", "GET /v1/openapi.json"),
    "POST /v1/sign-in": Case(EVERYONE, {"email": "dev@acme.test", "password": PASSWORD}),
    "POST /v1/links/show": Case(EVERYONE, _NO_LINK, status=404),
    "POST /v1/links/use": Case(EVERYONE, _NO_LINK | {"password": PASSWORD}, status=404),
    "POST /v1/pairings/collect": Case(EVERYONE, {"secret": "s" * 32}),
    "POST /v1/pairings": Case(PEOPLE, {"code": "AAAA-AAAA-AAAA"}),
    **_each(PEOPLE | READING, "GET /v1/me", "GET /v1/orgs", "GET /v1/ssh-host-key", "GET /v1/audit/keys"),
    "GET /v1/me/second-factor/offer": Case(PEOPLE),
    "PUT /v1/me/name": Case(PEOPLE, {"name": "Some One"}),
    "PUT /v1/me/password": Case(PEOPLE, {"password": PASSWORD, "new_password": "short"}, status=422),
    "PUT /v1/me/second-factor": Case(PEOPLE, {"password": PASSWORD, "secret": "A" * 32, "code": ""}, status=422),
    "POST /v1/me/second-factor/remove": Case(PEOPLE, {"password": PASSWORD}),
    "POST /v1/tokens": Case(PEOPLE, {"name": "any", "scopes": ["read"]}),
    f"GET {O}/sessions": Case(ADMINS, query=f"member={TARGET}"),
    "DELETE /v1/sessions/{session_id}": Case(ADMINS),
    f"DELETE {O}/sessions": Case(ADMINS, query=f"member={TARGET}"),
    **_each(OPERATOR, "GET /v1/operators", "GET /v1/github", "GET /v1/status", "GET /v1/audit/collectors"),
    "POST /v1/operators/links": Case(OPERATOR, {}),
    "PUT /v1/operators/{email}/rights/{right}": Case(
        OPERATOR, {"held": False}, paths={"email": "operator@routes.test", "right": "enter"}
    ),
    f"PUT {O}/members/{{email}}/rights/{{right}}": Case(OPERATOR, {"held": False}),
    "PUT /v1/github/{host}": Case(OPERATOR, {"app_id": 1, "key": "none"}, status=422),
    "DELETE /v1/github/{host}": Case(OPERATOR, paths={"host": "none.test"}, status=404),
    "POST /v1/orgs": Case(OPERATOR, {"name": "acme"}, status=409),
    f"DELETE {O}": Case(OPERATOR, status=409),
    # Workspaces.
    **_each(ORG | READING, f"GET {O}/workspaces", f"GET {O}/previews"),
    f"GET {O}/resources": Case(OVERSEERS | OWNER | READING, query="workspace=mine"),
    **_each(OVERSEERS | OWNER | READING, f"GET {W}", f"GET {W}/ports", f"GET {W}/ports/{{port}}", f"GET {W}/refusals"),
    f"POST {O}/workspaces": Case(ORG - {"auditor"}, {"name": "mine"}, status=409),
    **_each(ADMINS | OWNER, f"POST {W}/stop", f"POST {W}/start", f"POST {W}/model-key"),
    f"DELETE {W}": Case(
        ADMINS | OWNER, paths=_SPARE, before=("POST", f"{O}/workspaces", _SPARE | {"owner": "owner@routes.test"})
    ),
    f"GET {W}/snapshots": Case(OVERSEERS | OWNER | READING),
    f"POST {W}/snapshots": Case(ADMINS | OWNER, _MARK, before=("DELETE", f"{W}/snapshots/mark", None)),
    **_each(
        ADMINS | OWNER,
        f"POST {W}/snapshots/{{label}}/rollback",
        f"DELETE {W}/snapshots/{{label}}",
        before=("POST", f"{W}/snapshots", _MARK),
    ),
    **_each(ADMINS | OWNER, f"POST {W}/update", f"POST {W}/unpushed"),
    f"PUT {W}/size": Case(ADMINS | OWNER, {"size": "default"}),
    **_each(ORG | READING, f"GET {O}/removed-workspaces", f"GET {O}/sizes", f"GET {O}/quotas"),
    f"POST {O}/removed-workspaces/{{name}}/restore": Case(ADMINS | OWNER, paths=_SPARE, before=_REMOVING),
    f"DELETE {O}/removed-workspaces/{{name}}": Case(ADMINS, paths={"name": "none"}, status=404),
    f"PUT {O}/sizes/{{name}}": Case(ADMINS, {"cpus": 1}),
    f"DELETE {O}/sizes/{{name}}": Case(ADMINS, before=("PUT", f"{O}/sizes/mine", {})),
    f"POST {W}/exec": Case(OWNER, {"command": ["true"]}),
    f"GET {W}/stream": Case(OWNER, websocket=True),
    f"POST {W}/attach-tokens": Case(OWNER),
    f"GET {W}/tunnel": Case(ATTACHING, websocket=True),
    f"PUT {W}/files": Case(OWNER, "content", "path=copied"),
    f"GET {W}/files": Case(OWNER, query="path=.profile"),
    f"PUT {W}/ports/{{port}}/shared": Case(OWNER),
    f"DELETE {W}/ports/{{port}}/shared": Case(ADMINS | OWNER),
    # Chat. What is said there is private, so the others are refused whatever their role.
    f"GET {W}/agent/v1/{{route}}": Case(OWNER),
    f"POST {W}/agent/v1/{{route}}": Case(OWNER, {"mode": "none"}, status=400),
    **_each(OWNER, f"PATCH {W}/agent/v1/{{route}}", f"DELETE {W}/agent/v1/{{route}}", status=405),
    f"GET {O}/chats": Case(ORG | READING),
    **_each(OWNER, f"GET {O}/chats/{{name}}/export", f"DELETE {O}/chats/{{name}}"),
    # Computers, which are off. A computer's own routes go by its key, whoever is signed in.
    f"GET {O}/computers": Case(ORG | READING),
    f"POST {O}/computers/codes": Case(ADMINS | OWNER, {"member": "owner@routes.test"}, status=403),
    f"DELETE {O}/computers/{{computer}}": Case(ORG - {"auditor"}, status=404),
    "POST /v1/computers": Case(EVERYONE, _ENROLMENT, status=404),
    **_each(EVERYONE, f"GET {C}/challenge", f"GET {C}/link", f"DELETE {C}", status=401),
    # Images, templates and dotfiles. The job is the owner's.
    **_each(ORG | READING, f"GET {O}/images", f"GET {O}/jobs", f"GET {O}/templates"),
    f"GET {O}/jobs/{{job_id}}": Case(ADMINS | OWNER | READING),
    f"POST {O}/jobs/{{job_id}}/cancel": Case(ADMINS | OWNER),
    f"POST {O}/images/pulls": Case(WORKERS, {"name": "default", "reference": "none"}, status=409),
    f"POST {O}/images/builds": Case(WORKERS, {"name": "default", "dockerfile": "FROM scratch"}, status=409),
    **_each(WORKERS, *(f"PUT {_IMAGE}/{part}" for part in ("archive", "context")), paths=_DEFAULT, status=409),
    f"DELETE {_IMAGE}": Case(WORKERS, paths=_DEFAULT, status=409),
    f"POST {W}/rebuild": Case(OWNER, {}, status=409),
    f"PUT {O}/templates/{{name}}": Case(ADMINS, {}),
    f"DELETE {O}/templates/{{name}}": Case(ADMINS, before=("PUT", f"{O}/templates/mine", {})),
    f"GET {O}/dotfiles": Case(ORG | READING),
    f"PUT {O}/dotfiles": Case(WORKERS, {"repo": "routes/app"}),
    f"DELETE {O}/dotfiles": Case(WORKERS),
    # People and credentials.
    **_each(OVERSEERS | READING, f"GET {O}/members", f"GET {O}/credentials", f"GET {O}/sso", f"GET {O}/policy/stated"),
    f"POST {O}/members": Case(ADMINS, {"email": TARGET, "role": "auditor"}),
    **_each(ADMINS, *(f"POST {O}/members/{{email}}/{action}" for action in ("link", "suspend", "resume"))),
    f"DELETE {O}/members/{{email}}": Case(
        ADMINS, paths={"email": "gone@routes.test"}, before=("POST", f"{O}/members", {"email": "gone@routes.test"})
    ),
    f"PUT {O}/credentials/{{name}}": Case(ADMINS, {"value": "v"}),
    f"DELETE {O}/credentials/{{name}}": Case(ADMINS, before=("PUT", f"{O}/credentials/mine", {"value": "v"})),
    f"PUT {O}/sso": Case(OPERATOR, {"issuer": "http://none.test", "client_id": "x"}, status=422),
    f"DELETE {O}/sso": Case(OPERATOR),
    # Policy.
    **_each(
        ORG | READING, *(f"GET {O}/{part}" for part in ("egress/rules", "approvals", "repo-owners", "repos", "gate"))
    ),
    f"GET {O}/model/providers": Case(ORG | READING),
    **_each(OVERSEERS | OWNER | READING, f"GET {O}/policy", f"GET {O}/model/usage", query="member=owner@routes.test"),
    f"GET {O}/policy/explain": Case(OVERSEERS | OWNER | READING, query="host=a.test&workspace=mine"),
    f"PUT {O}/policy/settings/{{key}}": Case(ADMINS, {"value": "block"}),
    f"DELETE {O}/policy/settings/{{key}}": Case(ADMINS),
    f"POST {O}/egress/rules": Case(ADMINS, _RULE),
    f"POST {O}/egress/rules/remove": Case(ADMINS, _RULE, before=("POST", f"{O}/egress/rules", _RULE)),
    **_each(ADMINS, f"DELETE {O}/egress/presets/{{name}}", f"PUT {O}/egress/presets/{{name}}", paths={"name": "npm"}),
    f"GET {O}/approvals/{{request_id}}": Case(OVERSEERS | OWNER | READING),
    f"POST {O}/approvals/{{request_id}}/allow": Case(ADMINS, {}),
    f"POST {O}/approvals/{{request_id}}/deny": Case(ADMINS),
    f"POST {O}/repos": Case(ADMINS, _REPO),
    f"POST {O}/repos/remove": Case(ADMINS, _REPO, before=("POST", f"{O}/repos", _REPO)),
    f"POST {O}/repo-owners/remove": Case(OPERATOR, {"owner": "routes"}),
    f"POST {O}/repo-owners": Case(OPERATOR, {"owner": "routes"}),
    f"POST {O}/gate/rules": Case(ADMINS, _GATE_RULE),
    f"POST {O}/gate/rules/remove": Case(ADMINS, _GATE_RULE, before=("POST", f"{O}/gate/rules", _GATE_RULE)),
    f"PUT {O}/model/endpoints/{{name}}": Case(ADMINS, _ENDPOINT),
    f"DELETE {O}/model/endpoints/{{name}}": Case(ADMINS, before=("PUT", f"{O}/model/endpoints/mine", _ENDPOINT)),
    f"POST {O}/model/usage/restore": Case(OPERATOR, {"rows": []}),
    # Packages.
    **_each(ORG | READING, f"GET {O}/packages/registries", f"GET {O}/packages/rules"),
    f"GET {O}/packages/fetches": Case(OVERSEERS, query="package=six"),
    f"POST {O}/packages/rules": Case(ADMINS, _BLOCK),
    f"POST {O}/packages/rules/remove": Case(ADMINS, _BLOCK, before=("POST", f"{O}/packages/rules", _BLOCK)),
    f"POST {O}/packages/logins": Case(ADMINS, _LOGIN),
    f"POST {O}/packages/logins/remove": Case(
        ADMINS, {"host": "npm.lab.test"}, before=("POST", f"{O}/packages/logins", _LOGIN)
    ),
    f"GET {O}/telemetry": Case(OVERSEERS | READING),
    "POST /v1/telemetry/{org}": Case(EVERYONE, {}, status=404),
    # The record.
    **_each(OVERSEERS, *(f"GET {O}/audit/{part}" for part in ("events", "egress", "export", "tail", "verify"))),
    **_each(OVERSEERS, f"GET {O}/audit/usage", f"GET {O}/audit/attempts", query="since=2027-01-01T00:00:00Z"),
    f"POST {O}/audit/checkpoint": Case(OVERSEERS),
}

P = "/orgs/{org}"
PAGES = {
    **_each(EVERYONE, "GET /install.sh", "GET /install.ps1", "GET /install/lines", "GET /install/client.tar"),
    **_each(EVERYONE, "GET /sign-in", "GET /join", "GET /trust", "GET /static/{edition}/{file}"),
    **_each(EVERYONE, "GET /sso/start", "GET /sso/{via}/callback", query="via=none", status=404),
    "GET /enter": Case(OWNER, query="to=3001-{workspace_hex}&state=any"),
    **_each(PEOPLE | READING, "GET /", "GET /client"),
    **_each(PEOPLE, "GET /cli", "GET /account", "GET /account/second-factor"),
    **_each(OPERATOR, "GET /github", "GET /github/new", "GET /host", "GET /organisations"),
    "GET /github/made": Case(OPERATOR, query="code=none&state=none", status=403),
    f"GET {P}/start": Case(ADMINS | READING),
    f"GET {P}/images": Case(ORG | READING),
    f"GET {P}/images/jobs/{{job_id}}": Case(ADMINS | OWNER | READING),
    f"GET {P}/audit": Case(OVERSEERS),
    f"GET {P}/usage/telemetry": Case(OVERSEERS | READING),
    f"GET {P}/chats": Case(ORG | READING),
    f"GET {P}/workspaces/{{name}}/chat": Case(OWNER),
    f"GET {P}/computers": Case(ORG | READING),
    f"GET {P}/packages": Case(OVERSEERS, query="package=six"),
    f"GET {P}/policy/packages": Case(ORG | READING),
    **_each(
        ORG | READING, *(f"GET {P}/{page}" for page in ("workspaces", "approvals", "repositories", "usage", "boundary"))
    ),
    **_each(ORG | READING, *(f"GET {P}/policy{page}" for page in ("", "/gate", "/models", "/egress", "/sizes"))),
    **_each(OVERSEERS | OWNER | READING, f"GET {P}/workspaces/{{name}}", f"GET {P}/approvals/{{request_id}}"),
    f"GET {P}/workspaces/{{name}}/terminal": Case(OWNER),
    **_each(OVERSEERS | READING, f"GET {P}/credentials", f"GET {P}/members", f"GET {P}/members/{{email}}"),
}

# Last, since it ends each caller's session. The attach token has gone with its owner's by then.
CASES = API | PAGES | {"POST /v1/sign-out": Case(PEOPLE | READING)}
