// A run's events, from the first on, each once, however often the connection drops.

import { ApiError, onVisibilityChange, request, runPath, sleep, untilVisible } from "../api.js";
import { parse } from "../json.js";

const RETRY_MILLISECONDS = 1000;
const BUSY_MILLISECONDS = 20;

/**
 * Calls `take(name, data)` until the run is ok, and `connecting` as each connection begins.
 * Rejects if trying again can't help.
 */
export async function follow(runId, take, signal, { drafts, connecting }) {
  let after;
  let status;
  while (status !== "ok" && !signal.aborted) {
    const connected = await whileVisible(signal);
    try {
      const query = { follow: true, drafts, after };
      const response = await request(`${runPath(runId)}/stream`, query, { signal: connected });
      connecting?.();
      for await (const { event, data, id } of messages(response.body)) {
        if (signal.aborted) return;
        if (event === "error") break; // the next request will say what is wrong
        take(event, data);
        after = id ?? after;
        if (event === "run") status = data.status;
      }
    } catch (error) {
      const passing = error instanceof ApiError && isPassing(error.status);
      if (!passing && !connected.aborted) throw error;
    }
    if (!connected.aborted) await sleep(RETRY_MILLISECONDS);
  }
}

const isPassing = (status) => status === 0 || status === 429 || status >= 500;

/** A browser allows six connections to a host, so a tab in the background gives its own up. */
async function whileVisible(signal) {
  await untilVisible();
  const shown = new AbortController();
  onVisibilityChange(() => shown.abort());
  return AbortSignal.any([signal, shown.signal]);
}

async function* messages(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  let rested = performance.now();
  while (true) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const blocks = (unfinished + value).split("\n\n");
    unfinished = blocks.pop();
    for (const block of blocks) {
      const { event, data, id } = Object.fromEntries(block.split("\n").map(field));
      if (data) yield { event, data: parse(data), id };
      if (performance.now() - rested < BUSY_MILLISECONDS) continue;
      await sleep(0); // a long run arrives all at once, and the page must still respond
      rested = performance.now();
    }
  }
}

function field(line) {
  const colon = line.indexOf(":");
  return [line.slice(0, colon), line.slice(colon + 1).trim()];
}
