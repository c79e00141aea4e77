// A terminal in a workspace. The front door keeps its shell while the page reloads or the network drops.

import { call, confirmed, sentence } from "./forms.js";

const FRAME_BYTES = 1 << 16;
const MOST_UNDRAWN_BYTES = 16 << 20;
const LONGEST_WAIT_MS = 5000;
const KEYS = { Esc: "\x1b", Tab: "\t", "Ctrl+C": "\x03", "←": "\x1b[D", "↓": "\x1b[B", "↑": "\x1b[A", "→": "\x1b[C" };

const [box, status, ended, reader] = ["terminal", "status", "ended", "reader"].map((id) => document.getElementById(id));
const { workspace, keep } = box.dataset;

// No clipboard addon is loaded, so a workspace cannot write there. A link that it prints opens only after a question.
const terminal = new Terminal({
  cursorBlink: true,
  fontFamily: getComputedStyle(box).fontFamily,
  fontSize: 14,
  scrollback: 10000,
  theme: { background: getComputedStyle(box).backgroundColor, foreground: "#e3e6ec", blue: "#6c9bff", brightBlue: "#8fb3ff" },
  linkHandler: {
    async activate(_, link) {
      const { href } = new URL(link);
      if (await confirmed(`The workspace links to ${href}`, "Open it")) open(href, "_blank", "noopener,noreferrer");
    },
  },
});
const fit = new FitAddon.FitAddon();
let socket, ready, skipping, undrawn = 0, waitMs = 250;

function show(text, tone) {
  Object.assign(status, { textContent: text, className: `badge ${tone}` });
}

function end(message, label, again = () => retry(0)) {
  show("Closed", "idle");
  ended.querySelector("p").textContent = sentence(message);
  Object.assign(ended.querySelector("button"), { textContent: label, onclick: again });
  ended.hidden = false;
}

function send(bytes) {
  // An empty frame would end the input, and this sends none.
  for (let at = 0; ready && at < bytes.length; at += FRAME_BYTES) socket.send(bytes.subarray(at, at + FRAME_BYTES));
}

function sendSize() {
  if (ready) socket.send(JSON.stringify({ type: "resize", rows: terminal.rows, columns: terminal.cols }));
}

function draw(bytes) {
  const flooded = undrawn > MOST_UNDRAWN_BYTES;
  if (flooded && !skipping) terminal.write("\x1b[0m\r\n[Output came faster than it could be drawn, and some is left out.]\r\n");
  if ((skipping = flooded)) return;
  undrawn += bytes.length;
  terminal.write(bytes, () => (undrawn -= bytes.length));
}

function connect() {
  const current = (socket = new WebSocket(`wss://${location.host}${workspace}/stream`));
  let over = false;
  current.binaryType = "arraybuffer";
  current.onopen = () => {
    terminal.write("\x1bc");
    current.send(JSON.stringify({ type: "start", command: [], env: {}, terminal: [terminal.rows, terminal.cols], keep }));
  };
  current.onmessage = ({ data }) => {
    if (typeof data !== "string") return draw(new Uint8Array(data, 1));
    const message = JSON.parse(data);
    // Only once the replay is drawn, or the answers to its old queries would be typed into the shell.
    if (message.type === "ready") return terminal.write("", () => over || current.readyState !== WebSocket.OPEN || begin());
    [over, ready] = [true, false];
    if (message.type === "error") end(message.message, "Reconnect");
    else end(message.problem || `the shell ended with status ${message.status}`, "Start a new shell");
  };
  current.onclose = () => {
    if (socket !== current) return;
    ready = false;
    if (!over) retry(waitMs);
  };
}

function begin() {
  [ready, waitMs] = [true, 250];
  sendSize();
  show("Connected", "good");
  terminal.focus();
}

// A browser never says why a WebSocket was refused, so the API is asked first.
async function retry(delay) {
  show(socket ? "Reconnecting" : "Connecting", "warn");
  ended.hidden = true;
  await new Promise((resolve) => setTimeout(resolve, delay));
  waitMs = Math.min(waitMs * 2, LONGEST_WAIT_MS);
  try {
    const { name, state } = await call("GET", workspace);
    // This route says 422 to whoever may enter, and to anyone else why they may not.
    if (socket) await call("GET", `${workspace}/stream`).catch((error) => error.status === 422 || Promise.reject(error));
    // Opening the page starts it. A tab that was left open does not undo a stop.
    if (state === "stopped" && !socket) await call("POST", `${workspace}/start`);
    if (state !== "stopped" || !socket) return connect();
    end(`${name} is stopped`, "Start it", () => call("POST", `${workspace}/start`).then(() => retry(0), refused));
  } catch (error) {
    if (error.status === 0 || error.status >= 500) retry(waitMs);
    else refused(error);
  }
}

function refused(error) {
  end(error.message, error.status === 401 ? "Sign in" : "Reload", () => location.reload());
}

function setReader(on) {
  reader.ariaPressed = localStorage.screenReader = terminal.options.screenReaderMode = on;
}

terminal.loadAddon(fit);
terminal.open(box);
fit.fit();
new ResizeObserver(() => fit.fit()).observe(box);
terminal.onResize(sendSize);
terminal.onData((text) => send(new TextEncoder().encode(text)));
terminal.onBinary((text) => send(Uint8Array.from(text, (character) => character.charCodeAt(0))));
terminal.attachCustomKeyEventHandler((event) => {
  if (!(event.type === "keydown" && event.ctrlKey && event.shiftKey && ["ArrowUp", "C"].includes(event.key))) return true;
  event.preventDefault();
  if (event.key === "C") navigator.clipboard.writeText(terminal.getSelection());
  else document.getElementById("leave").focus();
  return false;
});
for (const key of document.querySelectorAll("[data-key]")) {
  key.onclick = () => (terminal.input(KEYS[key.textContent]), terminal.focus());
}
reader.onclick = () => setReader(!terminal.options.screenReaderMode);
setReader(localStorage.screenReader === "true");
retry(0);
