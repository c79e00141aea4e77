"""Which calls to GitHub's API are passed on. Their token cannot write contents; this narrows it and says why."""

import re
from typing import Any, NamedTuple

import msgspec
from graphql import GraphQLError, Visitor, parse, value_from_ast_untyped, visit
from graphql.language import FieldNode, OperationDefinitionNode, OperationType, VariableNode

from appliance.errors import Forbidden, Invalid
from appliance.names import place_of_work

MOST_TOKENS = 20_000

_NO_MERGE = (
    "merging is refused: it would write to the repository around the validation gate and the authorship label. "
    "Merge on GitHub, or merge with git and push"
)
_NO_WRITE = (
    "{} is refused: the API can read, and can write pull requests and issues. Contents are written only by "
    "`git push`, which passes the validation gate"
)
_NO_APPROVAL = "approving is refused: it would count as the App's review, not yours. Approve on GitHub"

# What each write does to a `body`: an author is always named, and an editor where there is a new text.
_OPENS, _WRITES, _EDITS = "Opened", "Written", "Edited"
_MUTATIONS: dict[str, str | None] = {
    **dict.fromkeys(("createPullRequest", "createIssue"), _OPENS),
    **dict.fromkeys(
        ("addComment", "addPullRequestReview", "submitPullRequestReview", "addPullRequestReviewThread",
         "addPullRequestReviewThreadReply"), _WRITES),
    **dict.fromkeys(("updatePullRequest", "updateIssue", "updateIssueComment"), _EDITS),
    **dict.fromkeys(
        ("closePullRequest", "reopenPullRequest", "markPullRequestReadyForReview", "convertPullRequestToDraft",
         "requestReviews", "requestReviewsByLogin", "resolveReviewThread", "unresolveReviewThread", "closeIssue",
         "reopenIssue", "addLabelsToLabelable", "removeLabelsFromLabelable", "addAssigneesToAssignable",
         "removeAssigneesFromAssignable", "replaceActorsForAssignable", "addSubIssue", "removeSubIssue", "addReaction",
         "removeReaction")),
}  # fmt: skip
_MERGES = (
    "mergePullRequest",
    "enablePullRequestAutoMerge",
    "enqueuePullRequest",
    "mergeBranch",
    "updatePullRequestBranch",
)
_WRITES_BY_PATH = [
    (re.compile(pattern), verb)
    for pattern, verb in [
        (r"POST (pulls|issues)", _OPENS),
        (r"POST (issues/\d+/comments|pulls/\d+/(comments(/\d+/replies)?|reviews(/\d+/events)?))", _WRITES),
        (r"PATCH (pulls|issues)(/comments)?/\d+", _EDITS),
        (r"(POST|DELETE) (pulls/\d+/requested_reviewers|issues/\d+/(assignees|labels))", None),
        (r"PUT issues/\d+/labels|DELETE issues/\d+/labels/\w[^/]*|POST labels", None),
        (r"POST (pulls/comments|issues(/comments)?)/\d+/reactions", None),
    ]
]
_MERGE_PATH = re.compile(r"pulls/\d+/(merge|update-branch)|merges|merge-upstream")
_TEMPORARY_TOKENS = re.compile(rb'("temp_clone_token":\s*")[^"]+|("download_url":\s*"[^"?]*)\?token=[^"]*')


class Call(NamedTuple):
    writes: bool
    body: bytes
    operation: str | None = None
    repositories: list[str] = []
    """Those that a GraphQL call names, as OWNER/NAME. Its token is what limits it; this only picks the token."""


def without_temporary_tokens(answer: bytes) -> bytes:
    """GitHub puts short-lived credentials for a private repository in some answers."""
    return _TEMPORARY_TOKENS.sub(lambda found: found[1] or found[2], answer)


def _fields_of(body: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(body or b"{}", type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise Invalid(f"the request is not a JSON object: {error}") from None


def _attribute(fields: dict[str, Any], verb: str, author: str) -> None:
    """First, where nothing in the text can hide it. On GitHub, everything is written by the App."""
    if str(fields.get("event")).upper() == "APPROVE":
        raise Forbidden(_NO_APPROVAL)
    text = fields.get("body") or ""
    if not isinstance(text, str):
        raise Invalid("`body` must be text")
    named = verb == _EDITS and text.startswith(tuple(f"> {each} by {author}" for each in (_OPENS, _WRITES, _EDITS)))
    if not named and (verb != _EDITS or "body" in fields):
        fields["body"] = f"> {verb} by {author}\n\n{text}".strip()


def author_line(member: str, workspace: str) -> str:
    kind, name = place_of_work(workspace)
    return f"`{member.replace('`', '%60')}` {'on' if kind == 'computer' else 'in'} {kind} `{name}`."


def check_rest_write(method: str, path: str, body: bytes, author: str) -> Call:
    """`path` is what follows /repos/OWNER/NAME/."""
    for pattern, verb in _WRITES_BY_PATH:
        if pattern.fullmatch(f"{method} {path}"):
            if verb is None:
                return Call(True, body)
            fields = _fields_of(body)
            if path == "pulls" and "issue" in fields:
                raise Forbidden("a pull request that is made from an issue would not name you; give a title instead")
            _attribute(fields, verb, author)
            return Call(True, msgspec.json.encode(fields))
    raise refusal_of(method, path)


def refusal_of(method: str, path: str) -> Forbidden:
    return Forbidden(_NO_MERGE if _MERGE_PATH.fullmatch(path) else _NO_WRITE.format(f"{method} {path[:200]}"))


class _Fields(Visitor):
    def __init__(self, variables: dict[str, Any]) -> None:
        super().__init__()
        self._variables = variables
        self.repositories: list[str] = []

    def enter_field(self, node: FieldNode, *_: object) -> None:
        if node.name.value in ("tempCloneToken", "tarballUrl", "zipballUrl"):
            raise Forbidden(f"{node.name.value} is refused: it is a credential, and git needs none here")
        if node.name.value == "repository":
            given = {
                each.name.value: value_from_ast_untyped(each.value, self._variables) for each in node.arguments or ()
            }
            if isinstance(given.get("owner"), str) and isinstance(given.get("name"), str):
                self.repositories.append(f"{given['owner']}/{given['name']}")


def check_graphql(body: bytes, author: str) -> Call:
    """What is returned is written afresh from what was checked."""
    request = _fields_of(body)
    query, variables = request.get("query"), request.get("variables") or {}
    if not isinstance(query, str) or not isinstance(variables, dict):
        raise Invalid("a GraphQL request has a `query`, and `variables` that are an object")
    fields = _Fields(variables)
    try:
        document = parse(query, no_location=True, max_tokens=MOST_TOKENS)
        visit(document, fields)
    except (GraphQLError, RecursionError) as error:
        raise Invalid(f"that is not GraphQL: {getattr(error, 'message', 'it is nested too deeply')}") from None
    operations = [each for each in document.definitions if isinstance(each, OperationDefinitionNode)]
    if len(operations) != 1:
        raise Invalid("a GraphQL request must hold exactly one operation")
    (operation,) = operations
    writes = operation.operation != OperationType.QUERY
    names = [
        each.name.value if isinstance(each, FieldNode) else "a fragment" for each in operation.selection_set.selections
    ]
    for name, selection in zip(names, operation.selection_set.selections, strict=True) if writes else ():
        if name not in _MUTATIONS or not isinstance(selection, FieldNode):
            raise Forbidden(_NO_MERGE if name in _MERGES else _NO_WRITE.format(name[:100]))
        if verb := _MUTATIONS[name]:
            _attribute(_input_of(selection, variables), verb, author)
    checked = msgspec.json.encode({"query": query, "variables": variables})
    return Call(writes, checked, " ".join(dict.fromkeys(names))[:200], fields.repositories)


def _input_of(mutation: FieldNode, variables: dict[str, Any]) -> dict[str, Any]:
    match mutation.arguments:
        case [argument] if isinstance(argument.value, VariableNode):
            if isinstance(found := variables.get(argument.value.name.value), dict):
                return found
    raise Invalid(
        f"give {mutation.name.value} its input as one variable (`input: $input`), so that you can be named in it"
    )
