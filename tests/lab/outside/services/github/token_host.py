"""Plain Gitea, as a host that takes an access token. Only the token is translated, since Gitea's own are all hex."""

from tests.lab.outside.services.github.git_http import BATCH, LFS_JSON
from tests.lab.outside.services.github.relay import relay
from tests.lab.outside.services.github.sites import GITEA_TOKEN


def answer(exchange):
    hub, given = exchange.hub, exchange.headers.get("Authorization", "")
    owner = hub.owners.get(exchange.path.lower().removeprefix("/").partition("/")[0])
    if owner:
        owner.check_available(exchange)
    authorization = hub.gitea.authorization() if exchange.secret == GITEA_TOKEN else given
    if exchange.path.endswith(BATCH) and given:
        headers = {"Authorization": authorization, "Accept": LFS_JSON, "Content-Type": LFS_JSON}
        status, body = hub.gitea.request(exchange.method, exchange.handler.path, exchange.body, headers)
        # Gitea repeats the request's credential in every action.
        exchange.reply(status, body.replace(authorization.encode(), given.encode()), LFS_JSON)
    else:
        cut = owner and exchange.method == "POST" and owner.is_out("cut", exchange)
        relay(exchange, exchange.handler.path, authorization, cut)
