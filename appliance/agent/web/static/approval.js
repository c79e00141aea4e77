// A question that waits for the person.
import { call } from "./api.js";
import { h, icon, setup, telling, visible } from "./dom.js";
import { commandView, diffView, inputView, lineCount } from "./source.js";

/** A click that was meant for what was here before must not answer. */
const SETTLING_MS = 600;

function title({ kind, command, diff, tool_name: name }) {
  if (kind === "elevation") return "Run this again outside the sandbox?";
  return command ? "Run this command?" : diff ? "Make this change?" : `Allow this call of ${name}?`;
}

export function approvalCard(approval) {
  const { command, diff, input, remember } = approval;
  const { command: _, ...further } = input;
  const subject = diff ? diffView(diff) : command ? [commandView(command), Object.keys(further).length > 0 && inputView(further)] : inputView(input);
  const lines = lineCount(diff || command || "");
  const choices = h("fieldset", { disabled: true, hidden: setup.read_only });
  const choice = (selector, label, answer) => {
    const onclick = telling(async () => {
      [choices.disabled, choices.dataset.answered] = [true, ""];
      await call("POST", `/approvals/${approval.id}`, answer).catch((error) => {
        choices.disabled = false;
        throw error;
      });
    });
    choices.append(h(selector, { type: "button", onclick }, label));
  };
  choice("button.primary", "Allow once", { decision: "allow" });
  if (remember) choice("button", "Allow and remember", { decision: "allow", remember: true });
  choice("button.danger", "Deny", { decision: "deny" });
  setTimeout(() => (choices.disabled = false), SETTLING_MS);
  const until = approval.expires_at && new Date(approval.expires_at).toLocaleTimeString([], { timeStyle: "short" });
  const fact = (name, ...value) => [h("dt", null, name), h("dd", null, value)];
  return h("section.approval", { "aria-label": "Approval", tabIndex: -1 },
    h("h2", null, icon("shield"), h("span", null, title(approval)), until && h("small", null, `Denied at ${until} if unanswered`)),
    subject,
    h("dl", null,
      fact("Why", visible(approval.description)),
      fact("Rule", h("code", null, visible(approval.rule)), ` (${approval.layer})`),
      remember && fact("Remember", "Allows ", visible(remember)),
      lines > 12 && fact("Length", `${lines.toLocaleString()} lines, all shown above`)),
    choices);
}
