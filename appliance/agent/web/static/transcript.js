// A thread's entries and open questions, in a pane that follows their end until the person scrolls away.
import { approvalCard } from "./approval.js";
import { fill, h, icon, telling } from "./dom.js";
import { unfinished, viewFor } from "./entries.js";

export class Transcript {
  #views = new Map();
  #cards = new Map();
  #following = true;
  #entries = h("div.entries");
  #earlier = h("button.earlier", { type: "button", hidden: true }, "Show earlier");
  #questions = h("div");
  /** For what comes after the last entry. */
  after = h("div.after");
  #content = h("div.content", null, this.#earlier, this.#entries, this.#questions, this.after);
  #latest = h("button.latest", { type: "button", hidden: true, "aria-label": "Go to the latest", onclick: () => this.toEnd() }, icon("down"));
  element = h("div.transcript", { tabIndex: 0, role: "region", "aria-label": "Conversation" }, this.#content, this.#latest);

  constructor(fetchBefore) {
    const pane = this.element;
    let before = 0;
    pane.onscroll = () => {
      if (pane.scrollHeight - pane.scrollTop - pane.clientHeight < 40) this.#following = true;
      else if (pane.scrollTop < before) this.#following = false;
      before = pane.scrollTop;
      this.#latest.hidden = this.#following;
    };
    // What the person unfolds stays where it is.
    pane.onclick = ({ target }) => {
      if (target.closest("details:not([open]) > summary")) this.#following = false;
    };
    const observer = new ResizeObserver(() => this.#following && this.toEnd());
    for (const each of [pane, this.#content]) observer.observe(each);
    this.#earlier.onclick = telling(async () => {
      const first = this.#entries.firstChild;
      const { entries, more } = await fetchBefore(first.dataset.id);
      if (first !== this.#entries.firstChild) return;
      const top = first.getBoundingClientRect().top;
      this.#following = false;
      first.before(...entries.map((entry) => this.#view(entry).element));
      this.#earlier.hidden = !more;
      pane.scrollTop += first.getBoundingClientRect().top - top;
    });
  }

  toEnd() {
    this.#following = true;
    this.element.scrollTop = this.element.scrollHeight;
  }

  clear() {
    this.#views.clear();
    this.restore({ entries: [], more: false, approvals: [] });
  }

  /** After a lost connection, what is already shown stays if the new entries join on to it. */
  restore({ entries, more, approvals }) {
    const fresh = new Set([...entries, ...approvals].map((each) => each.id));
    const stale = [...this.#views].some(([id, view]) => !view.ended && !fresh.has(id));
    if (stale || !this.#views.has(entries[0]?.id)) {
      this.#views.clear();
      fill(this.#entries);
      [this.#earlier.hidden, this.#following] = [!more, true];
    }
    for (const entry of entries) this.show(entry);
    for (const id of this.#cards.keys()) if (!fresh.has(id)) this.settle(id);
    for (const approval of approvals) this.ask(approval);
  }

  #view(entry) {
    const view = this.#views.get(entry.id) ?? viewFor(entry);
    this.#views.set(entry.id, view);
    if (!view.ended) view.show(entry);
    view.ended = !unfinished(entry);
    Object.assign(view.element.dataset, { id: entry.id, status: entry.status });
    return view;
  }

  show(entry) {
    const { element } = this.#view(entry);
    if (!element.parentNode) this.#entries.append(element);
  }

  change(change) {
    this.#views.get(change.id)?.change?.(change);
  }

  get question() {
    return this.#questions.firstChild;
  }

  ask(approval) {
    if (this.#cards.has(approval.id)) return;
    // The card shows all that the call's own entry would. What the sandbox refused stays in sight.
    const calls = this.#entries.querySelectorAll(`[data-status=in_progress][data-call="${CSS.escape(approval.tool_id)}"]`);
    const [card, covered] = [approvalCard(approval), approval.kind === "call" ? calls : []];
    for (const each of covered) each.hidden = true;
    this.#cards.set(approval.id, { card, covered });
    this.#questions.append(card);
    // A long one is read from its start.
    if (this.#following && card.offsetHeight > this.element.clientHeight) {
      this.#following = false;
      card.scrollIntoView();
      this.#latest.hidden = false;
    }
  }

  settle(id) {
    const { card, covered = [] } = this.#cards.get(id) ?? {};
    for (const each of covered) each.hidden = false;
    card?.remove();
    this.#cards.delete(id);
  }
}
