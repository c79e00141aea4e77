// Trades the launch link's code for the cookie.
import { h, icon, sentence } from "./dom.js";

const code = location.hash.slice(1);
addEventListener("hashchange", () => location.reload());
history.replaceState(null, "", "/");
const response = await fetch("/launch", { method: "POST", headers: { "x-launch-code": encodeURIComponent(code) } });
const said = await response.json();
if (response.ok) location.replace(said.location);
else document.body.append(h("main.welcome", null, icon("logo"), h("h1", null, "You need a new link"), h("p", null, sentence(said.error.message))));
