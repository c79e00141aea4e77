// Sends a form to the REST API as JSON. Its data- attributes say how:
//   api      "METHOD /path", where {name} takes that field's value out of the body
//   body     JSON to send besides the fields
//   confirm  a question to ask first; `warn` is "METHOD /path" of a request whose `warning` comes before it
//   next     where to go afterwards; `then` is the same, with {name} taken from the answer
//   show     the answer's field to show once, under `note`
//   done     what to say afterwards, followed by the answer's field `remark`; `final` says it in place of the form
// A field with data-words is a list, and one with data-lines a list under OUTER.INNER. An empty optional one is left out.
// A fieldset with data-needs appears when a refusal names that need. A ticked data-also box is one more request.

import { refresh } from "./live.js";

let fading;

export function toast(text) {
  const box = document.getElementById("toast");
  box.textContent = text;
  clearTimeout(fading);
  fading = setTimeout(() => box.replaceChildren(), 3000 + 50 * text.length);
}

export class Refusal extends Error {
  constructor(status, details) {
    super(details?.error ?? `the appliance answered ${status}; try again in a moment`);
    Object.assign(this, { status, needs: details?.needs, choices: details?.choices ?? [] });
  }
}

export async function request(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Refusal(0, { error: "the appliance cannot be reached; check your connection and try again" });
  });
  if (!response.ok) throw new Refusal(response.status, await response.json().catch(() => null));
  return response;
}

export async function call(method, url, body) {
  const sent = body && { body: JSON.stringify(body), headers: { "content-type": "application/json" } };
  const response = await request(url, { method, ...sent });
  return response.status === 204 ? null : response.json();
}

export function sentence(message) {
  const plain = /^(a|an|only|the|there|this|that|you|your|nobody|nothing|no|give|too|choose) /.test(message);
  return (plain ? message[0].toUpperCase() + message.slice(1) : message).replace(/\.?$/, ".");
}

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

// With no message, it only takes the last one away.
export function say(form, message, className = "error") {
  form.querySelector("[data-own]")?.remove();
  if (!message) return;
  const line = element("p", { className, role: className === "error" ? "alert" : "status" });
  line.dataset.own = "";
  line.append(...sentence(message).split("`").map((part, n) => (n % 2 ? element("code", { textContent: part }) : part)));
  form.insertBefore(line, form.querySelector(":scope > .row.end"));
}

// Runs the work once at a time, and shows beside the form why it failed.
export async function attempt(form, work) {
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  say(form);
  try {
    await work();
  } catch (error) {
    if (!reveal(form, error)) say(form, error.message);
    if (error.status === 401 && document.getElementById("menu")) await refresh();
  } finally {
    form.ariaBusy = null;
  }
}

function reveal(form, { needs, choices }) {
  const part = [...form.querySelectorAll("[data-needs]")].find((each) => each.dataset.needs === needs);
  if (!part?.hidden) return false;
  part.hidden = part.disabled = false;
  part.querySelector("select")?.replaceChildren(...choices.map((choice) => new Option(choice)));
  part.elements[0].focus();
  return true;
}

async function fieldsOf(form) {
  const fields = {};
  for (const input of form.querySelectorAll("[name]:enabled")) {
    const { name, type, value } = input;
    if (!name) continue;
    if (type === "checkbox" && input.hasAttribute("value")) (fields[name] ??= []).push(...(input.checked ? [value] : []));
    else if (type === "checkbox") fields[name] = input.checked;
    else if (type === "file") fields[name] = await input.files[0].slice(0, 1 << 20).text();
    else if (!value.trim() && !input.required) continue;
    else if ("words" in input.dataset) fields[name] = value.split(/[\s,]+/).filter(Boolean);
    else if ("lines" in input.dataset) {
      const [outer, inner] = name.split(".");
      (fields[outer] ??= {})[inner] = value.split("\n").filter((line) => line.trim());
    } else fields[name] = type === "number" ? Number(value) : value;
  }
  return fields;
}

function filled(pattern, values) {
  return pattern.replace(/\{(\w+)\}/g, (_, name) => {
    const value = values[name];
    delete values[name];
    return encodeURIComponent(value.trim());
  });
}

export function confirmed(question, verb) {
  const dialog = document.getElementById("confirm");
  dialog.querySelector("p").textContent = question;
  dialog.querySelector("[value=yes]").textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

function showOnce(secret, note) {
  const dialog = document.getElementById("secret");
  dialog.querySelector("p").textContent = note;
  dialog.querySelector("code").textContent = secret;
  dialog.onclose = () => dialog.querySelector("code").replaceChildren();
  dialog.showModal();
}

// The form stays busy until the page is gone, or is come back to.
function leave(url) {
  location.assign(url);
  return new Promise((resolve) => addEventListener("pageshow", ({ persisted }) => persisted && resolve()));
}

export async function submit(form, button) {
  // A copy, since the page may be refreshed while the question is open.
  const data = { ...form.dataset };
  if (data.warn) {
    let answer;
    await attempt(form, async () => (answer = await call(...data.warn.split(" "))));
    if (!answer) return;
    data.confirm = [answer.warning ?? [], data.confirm].flat().join(" ");
  }
  if (data.confirm && !(await confirmed(data.confirm, button.textContent))) return;
  await attempt(form, async () => {
    const [method, pattern] = data.api.split(" ");
    const fields = { ...JSON.parse(data.body ?? "{}"), ...(await fieldsOf(form)) };
    const url = filled(pattern, fields);
    const answer = await call(method, url, data.body || Object.keys(fields).length ? fields : null);
    for (const box of form.querySelectorAll("[data-also]:checked:enabled")) await call(...box.dataset.also.split(" "));
    if (data.next || data.then) return leave(data.next ?? filled(data.then, answer));
    if (data.final) return form.replaceWith(element("p", { className: "notice good", role: "status", textContent: data.final }));
    form.closest("dialog")?.close();
    if (answer?.[data.show]) showOnce(answer[data.show], data.note);
    await refresh();
    form.reset();
    for (const part of form.querySelectorAll("[data-needs]")) part.hidden = part.disabled = true;
    if (data.done && !answer?.[data.show]) toast([data.done, answer?.[data.remark] ?? []].flat().join(" "));
  });
}
