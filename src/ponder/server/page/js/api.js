// Requests to the HTTP API. Addresses are relative, so the server can be mounted anywhere.

import { parse } from "./json.js";
import { token } from "./token.js";

const [POLL_MILLISECONDS, REST_MILLISECONDS] = [2000, 300];

/** Announces "lost" and "found" as the server comes and goes, and "refused" for a bad token. */
export const connection = new EventTarget();
const announce = (name) => connection.dispatchEvent(new Event(name));

/** `status` is 0 if there was no reply. */
export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const runPath = (id) => `runs/${encodeURIComponent(id)}`;

export async function get(path, query = {}, signal) {
  return parse(await (await request(path, query, { signal })).text());
}

export async function post(path, body = {}) {
  const options = { method: "POST", body: JSON.stringify(body) };
  return parse(await (await request(path, {}, options)).text());
}

export async function request(path, query, options) {
  const pairs = ([name, values]) => [values].flat().map((value) => [name, value]);
  const given = Object.entries(query).flatMap(pairs).filter(([, value]) => value);
  const headers = { "Content-Type": "application/json" };
  // With no token, the site's cookies say who is calling. A header can hold only ASCII.
  if (token()) headers.Authorization = `Bearer ${token().replace(/[^ -~]/g, "?")}`;
  let response;
  try {
    response = await fetch(`api/${path}?${new URLSearchParams(given)}`, { ...options, headers });
  } catch (error) {
    if (error.name === "AbortError") throw error;
    announce("lost");
    throw new ApiError("The server did not answer.", 0);
  }
  announce("found");
  if (response.ok) return response;
  if (response.status === 401) announce("refused");
  const reply = await response.json().catch(() => null);
  const detail = typeof reply?.detail === "string" ? reply.detail : null;
  throw new ApiError(detail ?? `The server answered ${response.status}.`, response.status);
}

/** The first `pages` pages of a list, which each reply has under `name`. */
export async function getPages(path, name, query, pages, signal) {
  const items = [];
  let before;
  for (let page = 0; page < pages && before !== null; page++) {
    const reply = await get(path, { ...query, before }, signal);
    items.push(...reply[name]);
    // Where `next` is an offset, new runs would shift it.
    before = typeof reply.next === "number" ? items.at(-1)?.run_id : reply.next;
  }
  return { items, more: before !== null };
}

/**
 * Call `load` again and again until `signal` aborts. The calls never overlap, so an old reply
 * can't replace a newer one. Returns a function that brings the next call forward. A hidden tab
 * makes no calls, since they count toward its user's limit, unless they are wanted `always`.
 */
export function poll(load, failed, signal, { always = false } = {}) {
  let hurry;
  (async () => {
    while (!signal.aborted) {
      const hurried = new Promise((wake) => (hurry = wake));
      await load().catch((error) => signal.aborted || failed(error));
      await sleep(REST_MILLISECONDS);
      await Promise.race([hurried, sleep(POLL_MILLISECONDS - REST_MILLISECONDS)]);
      if (!always) await untilVisible();
    }
  })();
  return () => hurry();
}

export const onVisibilityChange = (act) =>
  document.addEventListener("visibilitychange", act, { once: true });

export async function untilVisible() {
  while (document.hidden) await new Promise(onVisibilityChange);
}

export const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));
