"""Runs GraphQL against GitHub's published schema. A field that the stand-in does not keep is empty."""

import functools
import importlib
import json
import sys

from tests.lab.outside.services.github import rest
from tests.lab.outside.services.github.exchange import Refusal
from tests.lab.outside.services.github.graph_mutations import mutations
from tests.lab.outside.services.github.graph_nodes import Nodes, connection

routes = rest.Routes()
ERROR_TYPES = {403: "FORBIDDEN", 404: "NOT_FOUND"}
EMPTY_SCALARS = {"Int": 0, "Float": 0, "Boolean": False, "DateTime": "2020-01-01T00:00:00Z"}
# What the current gh asks for and the published schema does not have yet.
NEWER_FIELDS = """
type IssueType { id: ID!, name: String!, description: String, color: String }
type SubIssuesSummary { total: Int!, completed: Int!, percentCompleted: Int! }
union AssignedActor = Bot | User
type AssignedActorConnection { nodes: [AssignedActor], totalCount: Int! }
extend type PullRequest { assignedActors(first: Int): AssignedActorConnection! }
extend type Issue {
    assignedActors(first: Int): AssignedActorConnection!
    issueType: IssueType
    parent: Issue
    subIssues(first: Int): IssueConnection!
    subIssuesSummary: SubIssuesSummary!
    blockedBy(first: Int): IssueConnection!
    blocking(first: Int): IssueConnection!
}
"""


@routes.add("POST", "/graphql")
def execute(exchange):
    if not exchange.token:
        raise Refusal(401, "This endpoint requires you to be authenticated.")
    graphql, schema = _load(exchange.hub.graphql_layer)
    try:
        document = graphql.parse(*rest.required(exchange, "query"))
    except graphql.GraphQLError as error:
        return {"errors": [error.formatted]}
    # GitHub lets fields of one name differ in type between fragments, and gh relies on that.
    rules = [rule for rule in graphql.specified_rules if rule is not graphql.OverlappingFieldsCanBeMergedRule]
    if errors := graphql.validate(schema, document, rules):
        return {"errors": [error.formatted for error in errors]}
    nodes = Nodes(exchange)
    result = graphql.execute_sync(
        schema,
        document,
        root_value=nodes.root() | mutations(nodes),
        variable_values=exchange.fields.get("variables"),
        operation_name=exchange.fields.get("operationName"),
        field_resolver=functools.partial(_resolve, graphql),
    )
    answer = {} if result.data is None else {"data": result.data}
    return answer | ({"errors": list(map(_describe_error, result.errors))} if result.errors else {})


@functools.cache
def _load(layer):
    sys.path.append(str(layer / "library"))
    graphql = importlib.import_module("graphql")
    published = graphql.build_client_schema(json.loads((layer / "schema.json").read_text()), assume_valid=True)
    return graphql, graphql.extend_schema(published, graphql.parse(NEWER_FIELDS), assume_valid=True)


def _resolve(graphql, source, info, **arguments):
    if info.field_name in source:
        value = source[info.field_name]
        return value(**arguments) if callable(value) else value
    if info.parent_type.name == "Mutation":
        raise Refusal(422, f"The lab's GitHub does not carry out {info.field_name}")
    kind = graphql.get_nullable_type(info.return_type)
    if graphql.is_list_type(kind):
        return []
    if kind.name.endswith("Connection"):
        return connection([])
    if kind is info.return_type:
        return None
    if graphql.is_enum_type(kind):
        return next(iter(kind.values))
    return EMPTY_SCALARS.get(kind.name, "") if graphql.is_scalar_type(kind) else {}


def _describe_error(error):
    cause = error.original_error
    if isinstance(cause, Refusal) and cause.status == 503:
        raise cause
    kind = {"type": ERROR_TYPES.get(cause.status, "UNPROCESSABLE")} if isinstance(cause, Refusal) else {}
    return kind | error.formatted
