// The Runtime API.
import { setup } from "./dom.js";

const SILENT_MS = 40_000;

async function send(path, options) {
  const response = await fetch(`${setup.base}/v1${path}`, options).catch(() => {
    throw new Error("the agent is not answering");
  });
  if (response.ok) return response;
  const said = await response.json().catch(() => ({}));
  const message = [said.error?.message, said.error, said.detail].find((each) => typeof each === "string");
  throw Object.assign(new Error(message ?? `the server answered ${response.status}`), { status: response.status });
}

export async function call(method, path, body) {
  const content = body && { body: JSON.stringify(body, wellFormed), headers: { "content-type": "application/json" } };
  const response = await send(path, { method, ...content });
  return response.status === 204 ? null : response.json();
}

const wellFormed = (_, value) => (typeof value === "string" ? value.toWellFormed() : value);

/** Gives each event to `take`, and connects again until `signal` says to stop or the server refuses. */
export async function follow(path, signal, take, onLost) {
  for (let failures = 0; !signal.aborted; failures++) {
    const attempt = new AbortController();
    let watchdog;
    const heard = () => {
      clearTimeout(watchdog);
      watchdog = setTimeout(() => attempt.abort(), SILENT_MS);
    };
    try {
      heard();
      const response = await send(path, { signal: AbortSignal.any([signal, attempt.signal]) });
      for await (const line of lines(response.body, heard)) {
        if (signal.aborted) return;
        if (line.startsWith("data:")) take(JSON.parse(line.slice(5)));
        failures = 0;
      }
    } catch (error) {
      if ([400, 401, 403, 404].includes(error.status)) throw error;
    } finally {
      clearTimeout(watchdog);
      attempt.abort();
    }
    if (signal.aborted) return;
    onLost();
    await new Promise((resolve) => setTimeout(resolve, Math.min(250 * 2 ** failures, 4000)));
  }
}

async function* lines(body, heard) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (let start = "", read; !(read = await reader.read()).done; ) {
    heard();
    const parts = read.value.split("\n");
    parts[0] = start + parts[0];
    start = parts.pop();
    yield* parts;
  }
}
