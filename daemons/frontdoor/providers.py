"""Asking an identity provider for control, which may not connect out. The client's secret is added here."""

from base64 import b64encode
from urllib.parse import quote_plus, urlencode

from twisted.internet.threads import deferToThread

from appliance import paths
from appliance.door.sso import provider_address
from appliance.names import SSO_CREDENTIAL
from appliance.wire import hostd
from appliance.wire.door import AskProvider, ProviderSaid
from daemons.common.fetching import fetch
from daemons.common.outbound import Outbound

LARGEST_ANSWER = 1 << 20


async def ask_provider(outbound: Outbound, verb: AskProvider) -> ProviderSaid:
    host, port = provider_address(verb.url)
    headers, form = {"Accept": "application/json"}, dict(verb.form)
    if verb.bearer:
        headers["Authorization"] = f"Bearer {verb.bearer}"
    if form:
        headers["Content-Type"] = "application/x-www-form-urlencoded"
        secret = (await deferToThread(hostd.ask, hostd.ReadCredential(verb.org_id, SSO_CREDENTIAL), hostd.Secret)).value
        if secret and verb.secret_in_form:
            form["client_secret"] = secret.decode()
        elif secret:
            login = f"{quote_plus(form['client_id'])}:{quote_plus(secret)}"
            headers["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
    body, who = urlencode(form).encode() if form else None, f"the identity provider at {host}"
    connection = await outbound.connect(verb.org_id, host, port)
    return ProviderSaid(
        *await deferToThread(fetch, connection, paths.CA_BUNDLE, who, verb.url, headers, body, LARGEST_ANSWER)
    )
