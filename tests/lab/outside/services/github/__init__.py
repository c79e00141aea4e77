"""GitHub, GitHub Enterprise Server and a token-based git host: one real Gitea behind GitHub's checks."""

import json
from functools import partial
from pathlib import Path

from tests.lab.git_host import APP_KEY
from tests.lab.outside.services.github import (
    apps,
    control,
    git_http,
    graph,
    rest,
    rest_repositories,
    rest_topics,
    token_host,
)
from tests.lab.outside.services.github.exchange import Exchange, Refusal
from tests.lab.outside.services.github.gitea import Gitea
from tests.lab.outside.services.github.sites import API_HOST, DOT_COM, ENTERPRISE, GITEA_HOST
from tests.lab.outside.services.github.state import Hub

ROUTES = [*apps.routes, *rest_repositories.routes, *rest_topics.routes, *graph.routes]


def _answer_as_api(exchange):
    rest.answer(ROUTES, exchange, exchange.path)


def _answer_as_site(exchange):
    if exchange.site is ENTERPRISE and exchange.path == "/api/graphql":
        rest.answer(ROUTES, exchange, "/graphql")
    elif exchange.site is ENTERPRISE and exchange.path.startswith("/api/v3/"):
        rest.answer(ROUTES, exchange, exchange.path.removeprefix("/api/v3"))
    elif exchange.method == "POST" and (form := apps.MANIFEST_FORM.fullmatch(exchange.path)):
        apps.answer_manifest_form(exchange, form[1])
    else:
        git_http.answer(exchange)


HOSTS = {API_HOST: _answer_as_api, GITEA_HOST: token_host.answer}
for _site in (DOT_COM, ENTERPRISE):
    HOSTS |= {
        _site.host: _answer_as_site,
        _site.lfs_host: git_http.answer_for_storage,
        _site.raw_host: rest_repositories.answer_for_raw_files,
        _site.assets_host: rest_repositories.answer_for_assets,
    }


def start(plan):
    layer = Path(plan.services["github"])
    gitea = Gitea(plan.services["gitea"], plan.gitea, seed=layer / "gitea")
    seeded = json.loads((layer / "gitea/seeded.json").read_text())
    hub = Hub(gitea, (layer / APP_KEY).read_text(), seeded, Path(plan.services["graphql"]))
    control.serve(hub)
    return partial(_answer, hub)


def _answer(hub, handler):
    exchange = Exchange(hub, handler)
    try:
        if handler.server.scheme == "https":
            HOSTS[handler.host](exchange)
        else:
            exchange.reply(301, headers={"Location": f"https://{handler.host}{handler.path}"})
    except Refusal as refusal:
        git_http.refuse(exchange, refusal)
