// Where the person writes, and chooses the mode, the posture and the model.
import { dialog, field, fill, h, icon, setup, telling } from "./dom.js";

const POSTURES = { ask: "Ask", auto_review: "Auto-Review", full_access: "Full Access" };
const PERMITTED = Object.keys(POSTURES).slice(0, Object.keys(POSTURES).indexOf(setup.loosest) + 1);
export const capped = (posture) => (PERMITTED.includes(posture) ? posture : posture ? setup.loosest : "ask");

export class Composer {
  #settings = {};
  #draft = "";
  #sending = false;
  #text = h("textarea", { rows: 1, dir: "auto", "aria-label": "Message" });
  #plan = h("button.quiet", { type: "button", title: "The agent only reads, and proposes a plan" }, icon("plan"), "Plan");
  #posture = h("select.quiet", { "aria-label": "Posture" },
    Object.entries(POSTURES).map(([value, name]) => h("option", { value, disabled: !PERMITTED.includes(value) }, name)));
  #model = h("button.quiet.model", { type: "button", title: "Choose the model" });
  #stop = h("button", { type: "button", title: "Esc", hidden: true }, icon("stop"), "Stop");
  #send = h("button.primary", { title: "Enter" }, "Send");
  element = h("form.composer", { hidden: setup.read_only }, this.#text,
    h("footer", null, this.#plan, this.#posture, this.#model, this.#stop, this.#send));

  constructor({ send, stop, choose, knownModels }) {
    this.#stop.onclick = telling(stop);
    this.#plan.onclick = telling(() => choose({ mode: this.#settings.mode === "plan" ? "agent" : "plan" }));
    this.#posture.onchange = telling(() => choose({ permission_posture: this.#posture.value }));
    this.#model.onclick = () => this.#chooseModel(choose, knownModels());
    this.#text.oninput = () => this.#keep();
    this.#text.onkeydown = (event) => {
      if (event.isComposing || event.keyCode === 229) return;
      if (event.key === "Escape" && !this.#stop.hidden) this.#stop.click();
      // On a phone, Enter is the only way to start a line.
      if (event.key !== "Enter" || event.shiftKey || matchMedia("(pointer: coarse)").matches) return;
      event.preventDefault();
      this.element.requestSubmit();
    };
    this.element.onsubmit = telling(async (event) => {
      event.preventDefault();
      const text = this.#text.value;
      if (!text.trim() || this.#sending) return;
      this.#sending = true;
      this.#text.value = "";
      this.#keep();
      try {
        await send(text);
      } catch (error) {
        this.#text.value = [text, this.#text.value].filter(Boolean).join("\n");
        throw error;
      } finally {
        this.#sending = false;
        this.#keep();
      }
    });
  }

  #keep() {
    try {
      sessionStorage.setItem(this.#draft, this.#text.value);
    } catch {
      sessionStorage.removeItem(this.#draft); // Too long to keep over a reload.
    }
  }

  /** Each thread has its own draft. A thread that has just been made takes over what is being typed. */
  open(threadId, justMade) {
    this.#draft = `draft ${setup.place} ${threadId}`;
    if (!justMade) this.#text.value = sessionStorage.getItem(this.#draft) ?? "";
    if (!matchMedia("(pointer: coarse)").matches) this.focus();
  }

  focus() {
    this.#text.focus({ preventScroll: true });
  }

  show(settings, running) {
    this.#settings = settings;
    const planning = settings.mode === "plan";
    this.#plan.setAttribute("aria-pressed", planning);
    this.#posture.value = this.#posture.dataset.value = capped(settings.permission_posture);
    fill(this.#model, h("span", null, settings.model || "Default model"));
    this.#stop.hidden = !running;
    this.#send.textContent = running ? "Steer" : "Send";
    this.#text.placeholder = running ? "Steer the agent while it works" : planning ? "Say what to plan" : "Say what to do";
  }

  #chooseModel(choose, known) {
    const model = h("input", { value: this.#settings.model ?? "", list: "models", spellcheck: false, autocapitalize: "off" });
    const provider = h("select", { onchange: () => (model.value = "") }, setup.providers.map((name) => h("option", null, name)));
    provider.value = this.#settings.model_provider;
    const suggestions = h("datalist", { id: "models" }, [...new Set([...setup.models, ...known])].map((value) => value && h("option", { value })));
    dialog("Choose the model", [setup.providers.length > 0 && field("Provider", provider), field("Model", model), suggestions], "Choose",
      () => choose({ model: model.value.trim() || null, ...(provider.value && { model_provider: provider.value }) }));
  }
}
