// Small signs of how things stand.

import { h } from "../dom.js";
import { ago, moment } from "../format.js";
import { icon } from "./icons.js";

/** What stands in for a view that has nothing to show. */
export function notice(picture, title, ...explanation) {
  return h(".notice", icon(picture), h("h2", title), h("p.muted", explanation));
}

export const loading = () => h("p.loading.muted", "Loading…");

export const problem = (message) => h("p.problem", { role: "alert" }, message);

/** Something that a person must not overlook. */
export const caution = (...contents) => h("p.caution", icon("warning"), h("span", contents));

export const badge = (status) => h("span.badge", { "data-status": status }, status);

const AGING_MILLISECONDS = 10_000;

/** How long ago something happened. It is kept up to date. */
export const when = (time) => h("time", { title: moment(time), "data-at": time }, ago(time));

setInterval(() => {
  for (const element of document.querySelectorAll("time[data-at]")) {
    const age = ago(element.dataset.at);
    if (element.textContent !== age) element.textContent = age;
  }
}, AGING_MILLISECONDS);
