// The list of runs, newest first. It grows at its end, so no run is skipped or shown twice.

import { get, getPages, poll } from "../api.js";
import { arrange, fill, h, slot } from "../dom.js";
import { runLink, runsLink } from "../parts/links.js";
import { badge, loading, notice, problem, when } from "../parts/notices.js";
import { filters } from "./filters.js";

const FORKS_AT_ONCE = 50;

export function runsView({ query, signal }) {
  const names = ["status", "thread", "user", "agent"];
  const filter = Object.fromEntries(names.map((name) => [name, query.get(name) ?? ""]));
  const [report, state] = [h(".report"), h("div", loading())];
  const list = h("ol.card.runs", { "aria-label": "Runs", hidden: true });
  const older = h("button", { hidden: true, onclick: () => watch(pages + 1) }, "Show older");
  let [rows, pages, watching] = [new Map(), 1, new AbortController()];

  async function load(signal) {
    const { items, more } = await getPages("runs", "runs", filter, pages, signal);
    const before = rows;
    rows = new Map(items.map(({ run_id: id }) => [id, before.get(id) ?? row(id)]));
    for (const run of items) rows.get(run.run_id).draw(run);
    arrange(list, [...rows.values()].map((each) => each.element));
    [list.hidden, older.hidden] = [!items.length, !more];
    fill(state, !items.length && empty(filter));
    fill(report);
    await markForks([...rows.values()].filter((each) => !each.looked), signal);
  }

  function watch(wanted) {
    watching.abort();
    [watching, pages] = [new AbortController(), wanted];
    const either = AbortSignal.any([signal, watching.signal]);
    const failed = (error) => error.status && fill(report, problem(error.message));
    poll(() => load(either), failed, either);
    const kept = { ...filter, pages: pages > 1 && pages }; // for Back and for a reload
    history.replaceState(null, "", runsLink(kept));
  }

  function change(part) {
    Object.assign(filter, part);
    watch(1);
  }

  watch(Math.min(Math.max(1, Number(query.get("pages")) || 1), 100));
  const heading = h(".heading", h("h1", "Runs"), filters(filter, change));
  return h(".column", heading, report, list, state, older);
}

/** A listing doesn't say which runs are forks, so each is looked up, once. */
async function markForks(rows, signal) {
  for (let at = 0; at < rows.length; at += FORKS_AT_ONCE) {
    const some = rows.slice(at, at + FORKS_AT_ONCE);
    const forks = await get("forks", { run: some.map(({ id }) => id) }, signal);
    for (const each of some) {
      fill(each.fork, Object.hasOwn(forks, each.id) && h("span.chip", "fork"));
      each.looked = true;
    }
  }
}

function row(id) {
  const fork = h("span");
  const link = h("a", { href: runLink(id), "data-item": true });
  const show = slot(link);
  const draw = ({ status, task, agent, user, thread, created }) =>
    show([status, task], () => [
      badge(status),
      h("span.task.clip", fork, task || id),
      h("span.who.muted.clip", agent, [user, thread].map((name) => name && h("span.chip", name))),
      when(created),
    ]);
  return { id, element: h("li", link), fork, draw, looked: false };
}

function empty(filter) {
  if (Object.values(filter).some(Boolean)) {
    const how = "Names must be whole, and a user's thread is found together with that user.";
    return notice("plan", "No run matches", how);
  }
  return notice("plan", "No runs yet", "Each message of a chat is a run, and appears here.");
}
