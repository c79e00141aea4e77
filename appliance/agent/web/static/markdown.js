// Markdown, from the trees that the server parsed it into.
import { copyButton, h, visible } from "./dom.js";

const TAGS = new Set("p h1 h2 h3 h4 h5 h6 ul ol li blockquote hr br em strong s thead tbody tr th td".split(" "));
const HOLDS_TEXT = "p, h1, h2, h3, h4, h5, h6, ul, ol, li, blockquote, .table, table, thead, tbody, tr, th, td, .code, pre";
const CHUNK = 4000;

/** Code is kept in chunks of whole lines, so that adding to it lays out only the last. */
function addCode(pre, text) {
  for (const line of text.split(/(?<=\n)/)) {
    if (!pre.lastChild || (pre.size > CHUNK && pre.source.at(-1).endsWith("\n"))) {
      pre.append(h("span"));
      pre.size = 0;
    }
    for (const part of visible(line)) if (part) pre.lastChild.append(part);
    pre.source.push(line);
    pre.size += line.length;
  }
}

function build(tree) {
  if (typeof tree === "string") return tree;
  const [tag, { href, start, align, language }, ...children] = tree;
  if (tag === "pre") {
    const pre = h("pre", { tabIndex: 0, source: [] });
    addCode(pre, children[0]);
    return h("div.code", null, h("header", null, h("span", null, language), copyButton(() => pre.source.join(""))), pre);
  }
  if (tag === "code") return h("code", null, visible(children[0]));
  const built = children.map(build);
  if (tag === "table") return h("div.table", { tabIndex: 0 }, h("table", null, built));
  if (tag === "a" && /^(https?:\/\/|mailto:)/i.test(href)) {
    return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer nofollow" }, built);
  }
  return h(TAGS.has(tag) ? tag : "span", { ...(start !== undefined && { start }), ...(align && { "data-align": align }) }, built);
}

export class Markdown {
  element = h("div.markdown");
  #shown = [];

  /** Blocks that have not changed are left alone, which keeps a selection in them. */
  change({ from, blocks, text }) {
    if (blocks) {
      blocks.forEach((block, offset) => {
        const [old, key] = [this.#shown[from + offset], JSON.stringify(block)];
        if (old?.key === key) return;
        const node = build(block);
        old ? old.node.replaceWith(node) : this.element.append(node);
        this.#shown[from + offset] = { node, key };
      });
      for (const { node } of this.#shown.splice(from + blocks.length)) node.remove();
    }
    if (text) this.#add(text);
  }

  #add(text) {
    if (!this.#shown.length) this.change({ from: 0, blocks: [["p", {}]] });
    const last = this.#shown.at(-1);
    last.key = null;
    let holder = last.node;
    while (holder.lastChild?.matches?.(HOLDS_TEXT)) holder = holder.lastChild;
    if (holder.source) addCode(holder, text);
    else if (holder.lastChild instanceof Text) holder.lastChild.appendData(text);
    else holder.append(text);
  }
}
