// Commands, diffs and inputs, shown so that nothing in them can hide.
import { h, visible } from "./dom.js";

const linesOf = (text) => text.replace(/\n$/, "").split("\n");

export const commandView = (command) =>
  h("pre.source", null, linesOf(command).map((line) => h("span.line", null, visible(line))));

export const inputView = (input) => commandView(JSON.stringify(input, null, 2));

/** Each line with its kind and its number. A hunk's counts tell a file's header from a line that looks like one. */
function* classified(diff) {
  let [oldLeft, newLeft, oldAt, newAt] = [0, 0, 0, 0];
  for (const line of linesOf(diff)) {
    const inHunk = oldLeft > 0 || newLeft > 0;
    const hunk = /^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/.exec(line);
    if (hunk) {
      [oldAt, oldLeft, newAt, newLeft] = hunk.slice(1).map((figure) => Number(figure ?? 1));
      yield ["hunk", line];
    } else if (!inHunk || line[0] === "\\") yield ["file", line];
    else {
      const kind = { "+": "added", "-": "removed" }[line[0]] ?? "same";
      yield [kind, line, kind === "removed" ? oldAt : newAt];
      if (kind !== "added") [oldAt, oldLeft] = [oldAt + 1, oldLeft - 1];
      if (kind !== "removed") [newAt, newLeft] = [newAt + 1, newLeft - 1];
    }
  }
}

export function diffView(diff) {
  const lines = [...classified(diff)];
  // Where every line ends in CRLF, that is how the file is written, and not news.
  const crlf = lines.every(([, line, number]) => number === undefined || line.endsWith("\r"));
  const rows = lines.map(([kind, line, number]) =>
    h(`span.line.${kind}`, { "data-number": number ?? "" }, visible(crlf ? line.replace(/\r$/, "") : line)));
  return h("pre.source.diff", null, rows);
}

export function diffCounts(diff) {
  const counts = { added: 0, removed: 0 };
  for (const [kind] of classified(diff)) if (kind in counts) counts[kind]++;
  return h("span.counts", null, h("span.good", null, `+${counts.added}`), " ", h("span.bad", null, `−${counts.removed}`));
}

export const lineCount = (text) => linesOf(text).length;

/** A command's output, without the codes that colour it on a terminal. */
export const uncoloured = (text) => text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").replace(/\r\n?/g, "\n");
