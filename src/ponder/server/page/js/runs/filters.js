// The controls that narrow the list of runs.

import { h } from "../dom.js";
import { capital } from "../format.js";

const STATUSES = ["", "running", "paused", "ok", "stopped", "error"];

/** Calls `change` with the part of the filter that has changed. */
export function filters(filter, change) {
  const choose = (status) => {
    buttons.forEach((button, at) => (button.ariaPressed = STATUSES[at] === status));
    change({ status });
  };
  const buttons = STATUSES.map((status) => {
    const attributes = { "aria-pressed": status === filter.status, onclick: () => choose(status) };
    return h("button", attributes, status || "all");
  });
  const field = (name, key) =>
    h("input", {
      type: "search",
      value: filter[name],
      placeholder: capital(name),
      "aria-label": `Filter by ${name}`,
      "data-key": key,
      oninput: ({ target }) => change({ [name]: target.value.trim() }),
    });
  return h(
    ".filters",
    h(".segments", { role: "group", "aria-label": "Status" }, buttons),
    field("thread", "/"),
    field("user"),
    field("agent"),
  );
}
