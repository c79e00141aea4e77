// A certified OpenID provider. The login typed on its page is "SUBJECT|EMAIL|GROUP,GROUP", with "|unverified" or not.
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { createRequire } from "node:module";

const [modules, pemFile, issuer, redirect] = process.argv.slice(2);
const { default: Provider } = await import(createRequire(`${modules}/`).resolve("oidc-provider"));
const people = new Map();
const provider = new Provider(issuer, {
  clients: [{ client_id: "appliance", client_secret: "LABSECRET/with+signs%", redirect_uris: [redirect] }],
  pkce: { required: () => true },
  claims: { email: ["email", "email_verified"], profile: ["name"], groups: ["groups"] },
  features: { devInteractions: { enabled: false } },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...people.get(sub) }) }),
});
const answer = provider.callback();
const pem = readFileSync(pemFile);

createServer({ key: pem, cert: pem }, async (request, response) => {
  const url = new URL(request.url, issuer);
  if (!url.pathname.startsWith("/interaction/")) return answer(request, response);
  if (!url.searchParams.has("login")) return response.end("Who are you?");
  const [accountId, email, groups, unverified] = url.searchParams.get("login").split("|");
  people.set(accountId, { email, email_verified: !unverified, name: `Person ${accountId}`, groups: groups.split(",") });
  const grant = new provider.Grant({ accountId, clientId: "appliance" });
  grant.addOIDCScope((await provider.interactionDetails(request, response)).params.scope);
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}).listen(new URL(issuer).port, () => console.log("ready"));
