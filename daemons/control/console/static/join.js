// Asks whose link this is, and shows the form that fits.

import { call, sentence } from "./forms.js";

const { secret, email, name, password } = document.querySelector("form[data-api]").elements;

function show(kind) {
  for (const part of document.querySelectorAll("[data-when]")) part.hidden = !part.dataset.when.includes(kind);
}

addEventListener("hashchange", () => location.reload());
secret.value = location.hash.slice(1);
try {
  if (!secret.value) throw new Error("this link is cut short; copy all of it, with what follows the #");
  const link = await call("POST", "/v1/links/show", { secret: secret.value });
  document.querySelector("[data-org]").textContent = link.org;
  Object.assign(email, { value: link.email ?? "", readOnly: Boolean(link.email) });
  name.value = link.name;
  show(!link.email ? "operator" : link.resets || !link.org ? "reset" : "invitation");
  (!link.email ? email : link.name ? password : name).focus();
} catch (error) {
  document.getElementById("problem").textContent = sentence(error.message);
  show("spent");
}
