// Keeps a page current: the server renders it again, and only what differs is changed, so focus and typing stay.

const page = document.getElementById("page");
let latest = 0;

// A form is never turned into another: a click that was meant for one row must not act on the next.
function identity(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const attributes = ["id", "data-api", "data-body"].map((name) => node.getAttribute(name));
  return [node.nodeName, ...attributes].join();
}

// What the person or a script has set, and the server knows nothing of.
function isOurs(element, name) {
  return name === "open" || name === "aria-busy" || (element.hasAttribute("data-needs") && /^(hidden|disabled)$/.test(name));
}

function merge(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element)) return void (shown.data = fresh.data);
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (isOurs(shown, name) || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  const spare = new Map();
  for (const node of shown.childNodes) {
    if (node instanceof Element && "own" in node.dataset) continue;
    const key = identity(node);
    (spare.get(key) ?? spare.set(key, []).get(key)).push(node);
  }
  const pairs = [...fresh.childNodes].map((node) => [spare.get(identity(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) node.remove();
  // Moving an element would take its focus away, so text is fitted around the elements, and never the reverse.
  let previous = null;
  for (const [kept, node] of pairs) {
    const placed = kept ?? node;
    if (kept) merge(kept, node);
    const next = previous ? previous.nextSibling : shown.firstChild;
    const follows = next && kept instanceof Element && next.compareDocumentPosition(kept) & Node.DOCUMENT_POSITION_FOLLOWING;
    if (next !== placed && !follows) shown.insertBefore(placed, next);
    previous = placed;
  }
}

export async function refresh(wanted = () => true) {
  const mine = ++latest;
  const headers = { "appliance-fragment": "1", accept: "text/html" };
  const response = await fetch(location.href, { headers, redirect: "manual" }).catch(() => null);
  const html = await response?.text().catch(() => null);
  if (mine !== latest || !wanted()) return;
  const stale = html == null || response.status >= 500;
  document.body.classList.toggle("stale", stale);
  if (stale) return;
  const fresh = new DOMParser().parseFromString(html, "text/html").getElementById("page");
  // Signed out, refused, gone or upgraded: the whole page says which.
  if (!response.ok || fresh?.dataset.static !== page.dataset.static) return location.reload();
  merge(page, fresh);
}

export async function keepLive() {
  // A form that is at work may be removing what the page is about, and knows where to go next.
  const wanted = () => !document.hidden && !page.querySelector("[aria-busy]");
  const poll = () => wanted() && refresh(wanted);
  if (page.dataset.live || page.querySelector("[data-on-return]")) {
    document.addEventListener("visibilitychange", poll);
  }
  while (page.dataset.live) {
    await new Promise((resolve) => setTimeout(resolve, page.dataset.live * 1000));
    await poll();
  }
}
