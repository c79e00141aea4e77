// Building the page. Text only ever becomes text nodes: nothing here parses HTML.

export const setup = JSON.parse(document.body.dataset.setup);

/** h("button.primary", {onclick}, "Send"). What is not an attribute with a dash, or `role`, is set as a property. */
export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(properties ?? {})) {
    if (name.includes("-") || name === "list") element.setAttribute(name, value);
    else element[name] = value;
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const ICONS = {
  back: "m15 18-6-6 6-6", menu: "M4 6h16M4 12h16M4 18h16", plus: "M12 5v14M5 12h14", down: "M12 5v14m-6-6 6 6 6-6",
  up: "M12 19V5m-6 6 6-6 6 6", stop: "M7 7h10v10H7z", more: "M5 12h.5M12 12h.5M19 12h.5", open: "m9 6 6 6-6 6",
  logo: "M12 2l9 5v10l-9 5-9-5V7zM9 9h6v6H9z", shell: "m5 7 5 5-5 5m8 0h6", write: "M4 20h4L19 9l-4-4L4 16zm9-13 4 4",
  read: "M6 3h8l5 5v13H6zm4 10h5m-5 4h5", external: "M9 3v5m6-5v5M6 8h12v4a6 6 0 0 1-12 0zm6 10v3",
  thought: "M9 18h6m-5 3h4M8.5 15a6 6 0 1 1 7 0z", shield: "M12 3l8 3v6c0 5-4 8-8 9-4-1-8-4-8-9V6z",
  plan: "M9 6h11M9 12h11M9 18h11M4 6h.5M4 12h.5M4 18h.5",
};

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.setAttribute("class", `icon icon-${name}`);
  path.setAttribute("d", ICONS[name] ?? ICONS.external);
  svg.append(path);
  return svg;
}

const UNSEEN = /((?![\t\n ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/u;

/** The text, with each character that draws nothing, or that turns others round, written as its number. */
export function visible(text) {
  return text.split(UNSEEN).map((part, index) => {
    if (index % 2 === 0) return part;
    return h("mark", null, `U+${part.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`);
  });
}

export const sentence = (text) => text.replace(/^[a-z](?=[a-z]* )/, (c) => c.toUpperCase()).replace(/[\w`]$/, "$&.");

const toast = h("div.toast", { role: "status" });
document.body.append(toast);

export function tell(text) {
  toast.textContent = sentence(text);
  clearTimeout(tell.timer);
  tell.timer = setTimeout(() => fill(toast), 7000);
}

/** For a handler: what goes wrong is told to the person. */
export const telling = (action) => async (...given) => {
  try {
    await action(...given);
  } catch (error) {
    tell(error.message);
  }
};

export function copyButton(text) {
  const button = h("button.quiet.copy", { type: "button" }, "Copy");
  button.onclick = telling(async () => {
    await navigator.clipboard.writeText(text());
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
  return button;
}

/** It stays open, and shows why, if `submit` fails. */
export function dialog(title, content, action, submit, tone = "primary") {
  const problem = h("p.error", { role: "alert" });
  const close = h("button", { type: "button", onclick: () => box.close() }, submit ? "Cancel" : "Close");
  const form = h("form", null, h("h2", null, title), content, problem,
    h("footer", null, close, submit && h(`button.${tone}`, null, action)));
  const box = h("dialog", { "aria-label": title, onclose: () => box.remove() }, form);
  form.onsubmit = async (event) => {
    event.preventDefault();
    try {
      await submit();
      box.close();
    } catch (error) {
      problem.textContent = sentence(error.message);
    }
  };
  document.body.append(box);
  box.showModal();
}

export const field = (label, control) => h("label.field", null, h("span", null, label), control);
