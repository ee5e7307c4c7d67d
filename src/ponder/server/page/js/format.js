// Numbers, times and calls, as short text.

import { spell } from "./json.js";

export const count = (number) => Number(number).toLocaleString("en");

export const plural = (number, noun) => `${count(number)} ${noun}${+number === 1 ? "" : "s"}`;

export function duration(seconds) {
  const total = Math.round(seconds);
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${Number(seconds).toFixed(1)} s`;
  if (total < 3600) return `${Math.floor(total / 60)} m ${total % 60} s`;
  return `${Math.floor(total / 3600)} h ${Math.floor((total % 3600) / 60)} m`;
}

export const moment = (time) => new Date(time * 1000).toLocaleString();

export function ago(time) {
  const minutes = Math.floor((Date.now() / 1000 - time) / 60);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(time * 1000).toLocaleDateString(undefined, { dateStyle: "medium" });
}

/** A provider that reports no count has not reported zero. */
export function tokens({ input_tokens: input, output_tokens: output }) {
  return input === null || output === null ? "unknown" : `${count(input)} in, ${count(output)} out`;
}

export const dollars = (cost) => `$${Number(cost).toFixed(cost < 1 ? 4 : 2)}`;

export const oneLine = (text) => text.slice(0, 300).replace(/\s+/g, " ").trim();

export function argumentList(values) {
  const pairs = Object.entries(values ?? {});
  return pairs.map(([name, value]) => `${name}=${spell(value, 0)}`).join(", ");
}

export const size = (bytes) =>
  bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const words = (name) => name.replaceAll("_", " ");
