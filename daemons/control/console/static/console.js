// What every page does: forms, live parts, dialogs and copying.

import { say, submit, toast } from "./forms.js";
import { keepLive, refresh } from "./live.js";

async function copy(button) {
  const code = button.parentElement.querySelector("code");
  getSelection().selectAllChildren(code);
  await navigator.clipboard.writeText(code.textContent);
  toast("Copied.");
}

function dismiss(button) {
  button.closest("dialog").close();
  if (!button.form) return;
  button.form.reset();
  say(button.form);
}

document.addEventListener("submit", (event) => {
  if (!event.target.dataset.api) return;
  event.preventDefault();
  submit(event.target, event.submitter);
});

document.addEventListener("click", (event) => {
  // By the second click of two, the next row may have moved under the pointer.
  if (event.detail > 1 && event.target.closest("form.action")) return event.preventDefault();
  const target = event.target.closest("[data-open], [data-close], [data-copy], [data-in-place]");
  if (!target) return;
  if ("open" in target.dataset) document.getElementById(target.dataset.open).showModal();
  else if ("close" in target.dataset) dismiss(target);
  else if ("copy" in target.dataset) copy(target);
  else if (!(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    history.replaceState(null, "", target.href);
    refresh();
  }
});

document.addEventListener("input", ({ target: { form } }) => {
  const again = form?.querySelector("[data-repeats]");
  again?.setCustomValidity(again.value === form.elements[again.dataset.repeats].value ? "" : "The two passwords differ.");
});

for (const form of document.querySelectorAll("form[data-auto]")) form.requestSubmit();
document.querySelector("form[data-opens]")?.closest("dialog").showModal();
keepLive();
