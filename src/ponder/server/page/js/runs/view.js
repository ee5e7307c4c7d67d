// The list of runs, newest first.

import { get, poll } from "../api.js";
import { fill, h, slot } from "../dom.js";
import { ago, count } from "../format.js";
import { runLink, runsLink } from "../parts/links.js";
import { badge, loading, notice, problem, when } from "../parts/notices.js";
import { composer } from "./composer.js";
import { filters } from "./filters.js";

export function runsView({ info, query, signal }) {
  const names = ["status", "thread", "agent", "offset"];
  const filter = Object.fromEntries(names.map((name) => [name, query.get(name) ?? ""]));
  const [report, list] = [h(".report"), h("div", loading())];
  const show = slot(list);
  const earlier = []; // the offsets of the pages that led here
  let watching = new AbortController();

  async function load(signal) {
    const { runs, next } = await get("runs", filter, signal);
    const focused = list.contains(document.activeElement) && document.activeElement.href;
    const key = JSON.stringify([filter, next, runs.map((run) => [run, ago(run.created)])]);
    fill(report);
    show(key, () => [runs.length ? table(runs) : empty(info, filter), pager(runs, next)]);
    [...list.querySelectorAll("a")].find((link) => link.href === focused)?.focus();
  }

  function watch() {
    watching.abort();
    watching = new AbortController();
    const either = AbortSignal.any([signal, watching.signal]);
    const failed = (error) => error.status && fill(report, problem(error.message));
    poll(() => load(either), failed, either);
  }

  function change(part) {
    if (!("offset" in part)) earlier.length = 0;
    Object.assign(filter, { offset: "" }, part);
    history.replaceState(null, "", runsLink(filter));
    watch();
  }

  function pager(runs, next) {
    const offset = Number(filter.offset);
    if (!offset && next === null) return null;
    const newer = () => change({ offset: earlier.pop() ?? "" });
    const older = () => {
      earlier.push(filter.offset);
      change({ offset: next });
    };
    return h(
      ".actions.pager",
      runs.length > 0 && h("span.muted", `${count(offset + 1)} to ${count(offset + runs.length)}`),
      h("button", { "data-key": "[", disabled: !offset, onclick: newer }, "Newer"),
      h("button", { "data-key": "]", disabled: next === null, onclick: older }, "Older"),
    );
  }

  watch();
  return h(
    ".column",
    !info.viewer && composer(info.agent, filter.thread),
    h(".heading", h("h1", "Runs"), filters(filter, change)),
    report,
    list,
  );
}

function table(runs) {
  const row = (run) =>
    h(
      "a",
      { href: runLink(run.run_id), "data-item": true },
      badge(run.status),
      h("span.task.clip", run.task || run.run_id),
      h("span.who.muted.clip", run.agent, run.thread && h("span.chip", run.thread)),
      when(run.created),
    );
  return h("ol.card.runs", { "aria-label": "Runs" }, runs.map((run) => h("li", row(run))));
}

function empty({ viewer }, filter) {
  if (Object.values(filter).some(Boolean)) {
    return notice("plan", "No run matches", "A thread or an agent goes by its whole name.");
  }
  const how = viewer ? "Runs appear here as they reach this store." : "Start one in the box above.";
  return notice("plan", "No runs yet", how);
}
