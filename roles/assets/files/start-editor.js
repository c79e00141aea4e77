// The rest of start-editor, on the editor's own Node.
const { spawn } = require("node:child_process");
const fs = require("node:fs");
const http = require("node:http");
const net = require("node:net");
const os = require("node:os");
const path = require("node:path");
const { setTimeout: sleep } = require("node:timers/promises");

const [socket, mode] = process.argv.slice(2);
const ENTRY = "share/code-server/out/node/entry.js";
const DATA = path.join(os.homedir(), ".local/share/code-server");
const LOG = path.join(DATA, "appliance.log");
const START_MS = 35000;
const BUSY_MS = 15000;
const STOP_MS = 3000;
const NO_TRANSFER = ["--disable-file-downloads", "--disable-file-uploads"];
const OPTIONS = [
  // The front door has signed the user in, and gives each port an origin of its own.
  "--auth=none", "--socket-mode=600", "--disable-proxy", "--config=/dev/null", `--user-data-dir=${DATA}`,
  "--disable-telemetry", "--disable-update-check", "--disable-workspace-trust", "--disable-getting-started-override",
];
// Only for a user who has no settings yet. The built-in chat asks for a GitHub sign-in, which no workspace has.
const FIRST_SETTINGS = {
  "chat.disableAIFeatures": true,
  "telemetry.telemetryLevel": "off",
  "workbench.secondarySideBar.defaultVisibility": "hidden",
  "workbench.startupEditor": "none",
};

async function until(test, ms) {
  const deadline = Date.now() + ms;
  while (!(await test())) {
    if (Date.now() > deadline) return false;
    await sleep(50);
  }
  return true;
}

// An abstract socket has one holder, and is let go however that one ends.
const takeLock = () => new Promise((resolve) => {
  net.createServer().on("error", () => resolve(false)).listen(`\0${socket}`, () => resolve(true)).unref();
});

const answers = () => new Promise((resolve) => {
  const asking = { socketPath: socket, path: "/healthz", agent: false, signal: AbortSignal.timeout(5000) };
  http.get(asking, (reply) => resolve(reply.resume().statusCode === 200)).on("error", () => resolve(false));
});

function commandOf(pid) {
  try {
    return fs.readFileSync(`/proc/${pid}/cmdline`, "utf8").split("\0");
  } catch {
    return [];
  }
}

const isEditor = (pid) => commandOf(pid)[1]?.endsWith(ENTRY) && commandOf(pid).includes(`--socket=${socket}`);

async function stop(pid) {
  for (const signal of ["SIGTERM", "SIGKILL"]) {
    try {
      process.kill(-pid, signal);
    } catch (error) {
      if (error.code !== "ESRCH") throw error;
    }
    await until(() => !isEditor(pid), STOP_MS);
  }
}

function folderToOpen() {
  const inHome = fs.readdirSync(os.homedir()).filter((name) => !name.startsWith("."));
  const clones = inHome.map((name) => path.join(os.homedir(), name)).filter((each) => fs.existsSync(`${each}/.git`));
  return clones.length === 1 ? clones[0] : os.homedir();
}

async function start() {
  const settings = path.join(DATA, "User/settings.json");
  fs.mkdirSync(path.dirname(settings), { recursive: true });
  if (!fs.existsSync(settings)) fs.writeFileSync(settings, `${JSON.stringify(FIRST_SETTINGS, null, 4)}\n`);
  fs.rmSync(socket, { force: true });
  const log = fs.openSync(LOG, "w");
  const entry = path.join(process.execPath, "../..", ENTRY);
  const words = [entry, `--socket=${socket}`, ...OPTIONS, ...(mode === "transfer" ? [] : NO_TRANSFER), folderToOpen()];
  // From one of its own terminals, this variable would make it hand the folder to an open window and leave.
  const env = { ...process.env, VSCODE_IPC_HOOK_CLI: undefined };
  const editor = spawn(process.execPath, words, { detached: true, stdio: ["ignore", log, log], env });
  const hasEnded = () => (editor.exitCode ?? editor.signalCode) !== null;
  const settled = await until(() => hasEnded() || answers(), START_MS);
  if (settled && !hasEnded()) return;
  await stop(editor.pid);
  const said = fs.readFileSync(LOG, "utf8").slice(-600).trim();
  throw new Error(`VS Code ${settled ? "ended" : "did not answer"}; ${LOG} says: ${said || "nothing"}`);
}

async function main() {
  if (!(await until(takeLock, START_MS + BUSY_MS))) throw new Error("another start of VS Code has not finished");
  for (const pid of fs.readdirSync("/proc").map(Number).filter(isEditor)) {
    const sameMode = commandOf(pid).includes(NO_TRANSFER[0]) === (mode === "no-transfer");
    if (sameMode && fs.existsSync(socket) && (await until(answers, BUSY_MS))) return;
    await stop(pid);
  }
  await start();
}

main().then(
  () => process.exit(0),
  (error) => {
    console.error(error.message);
    process.exit(1);
  },
);
