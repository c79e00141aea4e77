// One view for each kind of entry. A view has an `element`, `show(entry)`, and `change(change)` if it streams.
import { copyButton, fill, h, icon, sentence, visible } from "./dom.js";
import { Markdown } from "./markdown.js";
import { commandView, diffCounts, diffView, inputView, lineCount, uncoloured } from "./source.js";
import { usageLine } from "./usage.js";

const OPEN_DIFF_LINES = 200;
export const unfinished = (entry) => ["queued", "in_progress"].includes(entry.status);

function said() {
  const element = h("article.said", { "aria-label": "You" });
  const notes = { queued: "The agent gets this before its next step", canceled: "Not delivered", failed: "Not delivered" };
  const show = (item) => fill(element, h("p", { dir: "auto" }, item.detail), notes[item.status] && h("small", null, notes[item.status]));
  return { element, show };
}

function reply() {
  const markdown = new Markdown();
  const element = h("article.reply", { "aria-label": "Agent" }, markdown.element);
  function show(item) {
    markdown.change(item.change);
    if (item.status === "failed") element.append(h("small", null, "This reply broke off, and was discarded."));
    else if (!unfinished(item)) element.append(copyButton(() => item.detail));
  }
  return { element, show, change: (change) => markdown.change(change) };
}

function aside(working, done) {
  const [label, text] = [h("span"), h("p", { dir: "auto" })];
  const element = h("details.aside", null, h("summary", null, icon("thought"), label, icon("open")), text);
  function show(item) {
    label.textContent = unfinished(item) ? working : item.status === "completed" ? done : `${working} (stopped)`;
    text.textContent = item.detail;
  }
  return { element, show, change: (change) => text.append(change.text) };
}

function outcome({ status, metadata }) {
  const refusal = { refused: "Refused", declined: "Declined", unanswered: "Not answered" }[metadata.decision];
  if (refusal) return h("span.badge.warn", null, refusal);
  if (status === "in_progress") return h("span.spinner", { role: "img", "aria-label": "Running" });
  if (status === "completed") return null;
  const failure = metadata.timed_out ? "Timed out" : metadata.exit_code ? `Exit ${metadata.exit_code}` : "Failed";
  return status === "failed" ? h("span.badge.bad", null, failure) : h("span.badge", null, "Stopped");
}

function tool() {
  const [summary, body, output] = [h("summary"), h("div.body"), h("pre.output", { tabIndex: 0 })];
  const element = h("details.tool", { ontoggle: draw }, summary, body);
  let [item, drawn, following] = [null, false, true];
  output.onscroll = () => (following = output.scrollHeight - output.scrollTop - output.clientHeight < 30);
  const toEnd = () => following && requestAnimationFrame(() => item.metadata.command && (output.scrollTop = output.scrollHeight));

  // The body is built only when it is open, since most never are.
  function draw() {
    if (!element.open || drawn) return;
    drawn = true;
    const { command, diff, tool, tool_kind: kind, decision, layer, rule } = item.metadata;
    const subject = diff ? diffView(diff) : command ? command !== item.summary && commandView(command) : kind !== "read" && inputView(tool.input);
    output.hidden = Boolean(diff) && item.status === "completed";
    fill(body, subject && h("div.subject", { tabIndex: 0 }, subject), output,
      decision && decision !== "ran" && h("small", null, `Rule: ${rule} (${layer})`));
    toEnd();
  }

  function show(given) {
    const { command, diff, tool, tool_kind: kind, decision } = given.metadata;
    if (!item) element.open = Boolean(command) || Boolean(diff && lineCount(diff) <= OPEN_DIFF_LINES);
    if (decision === "refused") element.open = true;
    [item, drawn] = [given, false];
    element.dataset.call = tool.id;
    fill(summary, icon(kind), h(command ? "code.what" : "span.what", null, visible(item.summary)), diff && diffCounts(diff), outcome(item), icon("open"));
    fill(output, uncoloured(item.detail));
    draw();
  }

  function change({ text }) {
    output.append(uncoloured(text));
    toEnd();
  }
  return { element, show, change };
}

function notice(tone) {
  const element = h(`p.notice.${tone}`);
  return { element, show: (item) => fill(element, sentence(item.detail || item.summary)) };
}

function ending() {
  const element = h("p.ending");
  function show(turn) {
    const seconds = turn.duration_ms / 1000;
    const took = seconds < 60 ? `${seconds.toFixed(1)} s` : `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
    const facts = [turn.effective_model, took, turn.usage.input_tokens && usageLine(turn.usage)];
    const stopped = turn.status === "interrupted" && h("b", null, turn.error ? `Interrupted: ${turn.error}` : "Interrupted");
    fill(element, stopped && [stopped, " · "], facts.filter(Boolean).join(" · "));
  }
  return { element, show };
}

const VIEWS = {
  user_message: said,
  agent_message: reply,
  agent_reasoning: () => aside("Thinking", "Reasoning"),
  context_compaction: () => aside("Summarising the conversation", "Summary of the conversation so far"),
  error: () => notice("bad"),
  turn_end: ending,
};

export const viewFor = (entry) => (entry.metadata?.tool ? tool() : (VIEWS[entry.kind]?.() ?? notice("warn")));
