// The list of threads, and what can be done to one.
import { call } from "./api.js";
import { dialog, field, fill, h, icon, setup, telling } from "./dom.js";

const LISTED = 1000;
const STATES = { running: "Working", waiting: "Needs approval" };
export const titleOf = (thread) => thread?.title || "New thread";

function when(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return today ? date.toLocaleTimeString([], { timeStyle: "short" }) : date.toLocaleDateString([], { dateStyle: "medium" });
}

export class ThreadList {
  threads = [];
  #activity = {};
  #asked = 0;
  #drawn = "";
  #list = h("ul");
  #search = h("input", { type: "search", placeholder: "Search titles", "aria-label": "Search titles", oninput: () => this.#draw() });
  #archived = h("input", { type: "checkbox", onchange: telling(() => this.refresh()) });
  element = h("nav.threads", { id: "threads", popover: "auto", "aria-label": "Threads" },
    h(setup.back ? "a.brand" : "div.brand", setup.back ? { href: setup.back } : null, icon(setup.back ? "back" : "logo"), h("span", null, setup.place)),
    !setup.read_only && h("a.button", { href: "#" }, icon("plus"), "New thread"),
    this.#search, this.#list, h("label.check", null, this.#archived, "Archived"));

  constructor() {
    this.element.onclick = ({ target }) => target.closest("a") && this.element.hidePopover();
  }

  async refresh() {
    const asked = ++this.#asked;
    const found = await Promise.all([call("GET", `/threads?limit=${LISTED}&archived_only=${this.#archived.checked}`), call("GET", "/activity")]);
    if (asked !== this.#asked) return;
    [this.threads, this.#activity] = found;
    this.#draw();
  }

  #draw() {
    const sought = this.#search.value.trim().toLowerCase();
    const shown = this.threads.filter((thread) => titleOf(thread).toLowerCase().includes(sought));
    const rows = shown.map((thread) => {
      const folder = thread.workspace.split(/[\\/]/).at(-1);
      const where = !setup.back && folder !== setup.place && folder;
      const about = [when(thread.updated_at), where, thread.owner].filter(Boolean).join(" · ");
      return [`#${thread.id}`, titleOf(thread), about, this.#activity[thread.id]];
    });
    const [drawn, focused] = [JSON.stringify([rows, location.hash]), this.#list.querySelector(":focus")?.hash];
    if (drawn === this.#drawn) return;
    this.#drawn = drawn;
    fill(this.#list, rows.map(([href, title, about, state]) =>
      h("li", null, h("a", { href, title, "aria-current": href === location.hash }, h("span", null, title),
        h(state ? `small.${state}` : "small", null, STATES[state] ?? about)))));
    if (!rows.length) fill(this.#list, h("li.none", null, "No threads"));
    [...this.#list.querySelectorAll("a")].find((link) => link.hash === focused)?.focus();
  }
}

async function download(thread) {
  const content = JSON.stringify(await call("GET", `/threads/${thread.id}`), null, 2);
  const href = URL.createObjectURL(new Blob([content], { type: "application/json" }));
  h("a", { href, download: `${thread.id}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function rename(thread) {
  const input = h("input", { value: thread.title, required: true, maxLength: 1000 });
  dialog("Rename this thread", field("Title", input), "Rename", () => call("PATCH", `/threads/${thread.id}`, { title: input.value }));
  input.select();
}

function remove(thread) {
  const warning = h("p", null, h("b", null, titleOf(thread)), " and all its history will be gone for good. Its changes to files stay.");
  dialog("Delete this thread?", warning, "Delete", async () => {
    await call("DELETE", `/sessions/${thread.id}`);
    location.hash = "";
  }, "solid");
}

export function threadActions(thread) {
  const action = (label, act, selector = "button") => h(selector, { type: "button", onclick: telling(() => act(thread)) }, label);
  if (setup.read_only) return [action("Export", download)];
  return [
    action("Rename", rename),
    action("Compact", () => call("POST", `/threads/${thread.id}/compact`, {})),
    action("Export", download),
    action(thread.archived ? "Unarchive" : "Archive", () => call("PATCH", `/threads/${thread.id}`, { archived: !thread.archived })),
    action("Delete", remove, "button.danger"),
  ];
}
