// The page: which thread is open, and what its events and the person's actions do.
import { call, follow } from "./api.js";
import { Composer, capped } from "./composer.js";
import { fill, h, icon, sentence, setup, tell, telling } from "./dom.js";
import { ThreadList, threadActions, titleOf } from "./threads.js";
import { Transcript } from "./transcript.js";
import { showUsage, usageLine } from "./usage.js";

const GO_ON = "Carry out the plan.";
const LIST_MS = 5000;

/** The open thread. One with no id is not made until something is said in it. */
let open;

const list = new ThreadList();
const transcript = new Transcript((before) => call("GET", `/threads/${open.id}/view/earlier?before=${before}`));
const composer = new Composer({ send, stop, choose, knownModels: () => list.threads.map((thread) => thread.model) });
const title = h("h1");
const usage = h("button.quiet", { type: "button", title: "Usage", onclick: telling(() => showUsage(open.id)) });
const actions = h("div.actions", { id: "actions", popover: "auto", onclick: () => actions.hidePopover() });
const more = h("button.quiet", { type: "button", popoverTargetElement: actions, "aria-label": "Thread actions" }, icon("more"));
const menu = h("button.quiet.menu", { type: "button", popoverTargetElement: list.element, "aria-label": "Threads" }, icon("menu"));
const trouble = h("p.trouble", { role: "alert" });
const announced = h("p.unseen", { role: "status" });
const working = h("p.working", null, h("span.spinner"), "Working");
const goOn = h("div.offer", null, h("button.primary", { type: "button", onclick: telling(carryOut) }, "Carry out this plan"), h("small", null, "or say what to change in it"));
const welcome = h("div.welcome", null, icon("logo"), h("h2", null, setup.read_only ? "Choose a thread to read" : "What shall we work on?"),
  setup.facts.map((fact) => h("p", null, fact)), setup.warnings.map((warning) => h("p.notice.warn", null, sentence(warning))));
transcript.after.append(welcome, working, goOn);
document.body.prepend(list.element, h("main.chat", null,
  h("header", null, menu, title, setup.read_only && h("span.badge", null, "Read-only"), usage, more, actions),
  trouble, transcript.element, composer.element, announced));

/** With no thread open, nothing else would tell that the server is gone. */
const refreshList = () => list.refresh().then(() => "", (error) => sentence(error.message)).then((problem) => open.id || fill(trouble, problem));

function draw() {
  const { thread, running, last } = open;
  const asking = Boolean(transcript.question);
  title.textContent = titleOf(thread);
  document.title = `${asking ? "Needs approval · " : ""}${titleOf(thread)} · ${setup.place}`;
  usage.textContent = open.usage?.input_tokens ? usageLine(open.usage) : "Usage";
  more.hidden = !thread.id;
  welcome.hidden = Boolean(open.id);
  working.hidden = !running || asking;
  goOn.hidden = setup.read_only || Boolean(running) || !(thread.mode === "plan" && last?.mode === "plan" && last.status === "completed");
  announced.textContent = asking ? "The agent needs your approval." : running ? "The agent is working." : last ? "The agent has finished." : "";
  composer.show(thread, running);
}

function take({ event, payload }) {
  if (event === "change") return transcript.change(payload);
  if (event === "entry") {
    transcript.show(payload);
    if (payload.kind !== "turn_end") return;
    Object.assign(open, { running: null, last: payload });
  } else if (event === "snapshot") {
    Object.assign(open, { thread: payload.thread, running: payload.running, usage: payload.usage, last: payload.entries.at(-1) });
    fill(trouble);
    transcript.restore(payload);
  } else if (event === "thread.updated") open.thread = payload.thread;
  else if (event === "turn.started") {
    open.running = payload.turn.id;
    open.thread.title ||= payload.turn.input_summary;
  } else if (event === "turn.usage") for (const name in open.usage) open.usage[name] += payload.usage[name];
  else if (event === "approval.required") transcript.ask(payload);
  else if (event === "approval.decided") {
    const answeredHere = transcript.question?.querySelector("[data-answered]");
    transcript.settle(payload.approval_id);
    if (answeredHere) {
      transcript.toEnd();
      if (!matchMedia("(pointer: coarse)").matches) composer.focus();
    }
  }
  if (["snapshot", "thread.updated"].includes(event)) fill(actions, threadActions(open.thread));
  draw();
  if (event !== "turn.usage") refreshList();
  rest();
}

function listen() {
  if (!open.id || open.listening) return;
  const { signal } = (open.listening = new AbortController());
  follow(`/threads/${open.id}/view`, signal, take, () => fill(trouble, "The connection was lost. Trying again…"))
    .catch((error) => signal.aborted || fill(trouble, sentence(error.message)));
}

/** A browser allows a server only six connections, so a tab that is out of sight and idle gives up its own. */
function rest() {
  if (!document.hidden || open.running) return;
  open.listening?.abort();
  open.listening = null;
}

function show(made) {
  open?.listening?.abort();
  const id = made?.id ?? (/^#\w+$/.test(location.hash) ? location.hash.slice(1) : "");
  const blank = { mode: "agent", permission_posture: capped(setup.posture), model: setup.model, model_provider: setup.provider };
  open = { id, thread: made ?? blank };
  transcript.clear();
  fill(trouble);
  composer.open(id, Boolean(made));
  draw();
  listen();
  refreshList();
}

async function send(prompt) {
  await open.choosing; // A message runs under what the person has just chosen.
  if (!open.id) {
    const made = await call("POST", "/threads", { ...open.thread, allow_shell: true });
    history.pushState(null, "", `#${made.id}`);
    show(made);
  }
  const [target, path] = [open, `/threads/${open.id}`];
  transcript.toEnd();
  try {
    if (target.running) return await call("POST", `${path}/turns/${target.running}/steer`, { prompt });
  } catch (error) {
    if (error.status !== 409) throw error; // Else the turn ended while the person typed.
  }
  const posture = target.thread.id && { permission_posture: capped(target.thread.permission_posture) };
  await call("POST", `${path}/turns`, { prompt, watcher: "person", allow_shell: true, ...posture });
}

async function stop() {
  await call("POST", `/threads/${open.id}/turns/${open.running}/interrupt`, {});
  composer.focus();
}

async function choose(changes) {
  const target = open;
  try {
    target.choosing = target.id && call("PATCH", `/threads/${target.id}`, changes);
    target.thread = (await target.choosing) || { ...target.thread, ...changes };
    if (target.running) tell("this applies from the next turn; the one that is running keeps its settings");
  } finally {
    target.choosing = null;
    draw();
  }
}

async function carryOut() {
  await choose({ mode: "agent" });
  await send(GO_ON);
  composer.focus();
}

addEventListener("hashchange", () => show());
document.addEventListener("visibilitychange", () => (document.hidden ? rest() : listen()));
setInterval(() => document.hidden || refreshList(), LIST_MS);
show();
