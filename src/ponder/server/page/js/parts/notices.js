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

export const badge = (status) => h("span.badge", { "data-status": status }, status);

export const when = (time) => h("time", { title: moment(time) }, ago(time));
