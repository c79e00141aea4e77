// Uploading to a workspace, and downloading from it.

import { attempt, request, say } from "./forms.js";

const at = (url, path) => `${url}?${new URLSearchParams({ path })}`;

async function upload(form) {
  const folder = form.elements.folder.value.trim().replace(/([^/])$/, "$1/");
  const files = [...form.elements.files.files];
  for (const file of files) {
    say(form, `Sending ${file.name}`, "muted");
    await request(at(form.dataset.upload, folder + file.name), { method: "PUT", body: file });
  }
  form.elements.files.value = "";
  say(form, `Uploaded ${files.length > 1 ? `${files.length} files` : files[0].name}`, "notice good");
}

async function download(form) {
  // A plain link would not say why a file was refused, and asking first would record the transfer twice.
  const response = await request(at(form.dataset.download, form.elements.path.value.trim()));
  const download = decodeURIComponent(response.headers.get("content-disposition").split("''")[1]);
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form.dataset.upload || form.dataset.download)) return;
  event.preventDefault();
  attempt(form, () => (form.dataset.upload ? upload(form) : download(form)));
});
