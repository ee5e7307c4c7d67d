// Requests to the HTTP API. Addresses are relative, so the server can be mounted anywhere.

import { parse } from "./json.js";
import { token } from "./token.js";

const POLL_MILLISECONDS = 2000;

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
  const given = Object.entries(query).filter(([, value]) => value);
  const headers = {
    Authorization: `Bearer ${token().replace(/[^ -~]/g, "?")}`, // a header can hold no more
    "Content-Type": "application/json",
  };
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

/** Call `load` again and again, one call at a time, until `signal` aborts. */
export async function poll(load, failed, signal) {
  while (!signal.aborted) {
    await load().catch((error) => signal.aborted || failed(error));
    await sleep(POLL_MILLISECONDS);
  }
}

export const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));
