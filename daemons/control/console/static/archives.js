// Importing an image from a file, which is sent as it is.

import { attempt, request, say } from "./forms.js";

async function send(form) {
  const { name, user, archive } = form.elements;
  const query = new URLSearchParams(user.value.trim() ? { user: user.value } : {});
  say(form, `Sending ${archive.files[0].name}`, "muted");
  const url = `${form.dataset.archive}/${encodeURIComponent(name.value.trim())}/archive?${query}`;
  const job = await (await request(url, { method: "PUT", body: archive.files[0] })).json();
  location.assign(`${location.pathname}/jobs/${job.id}`);
}

document.addEventListener("submit", (event) => {
  if (!event.target.dataset.archive) return;
  event.preventDefault();
  attempt(event.target, () => send(event.target));
});
