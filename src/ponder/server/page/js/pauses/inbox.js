// Everything that waits for a person, the oldest first.
//
// A card never moves while the inbox is open: new ones join at the end, and answered ones stay
// until they are cleared. Otherwise a click could land on a call that nobody has read.

import { get, getPages, poll, runPath } from "../api.js";
import { h, slot } from "../dom.js";
import { chatLink, runLink } from "../parts/links.js";
import { loading, notice, problem, when } from "../parts/notices.js";
import { pauseCard } from "./card.js";
import { signatureField } from "./signature.js";

const RUNS_AT_ONCE = 200;

export function inboxView({ site, recount, signal }) {
  const [entries, cleared] = [new Map(), new Set()];
  const [list, state] = [h(".inbox"), h("div")];
  const showState = slot(state);
  const clear = h("button", { hidden: true, onclick: clearSettled }, "Clear answered");
  const older = h("button", { hidden: true, onclick: showOlder }, "Show older");
  let pages = 1;

  function add(pause) {
    const answered = () => {
      refresh();
      recount();
      draw();
    };
    const context = origin(pause);
    const card = pauseCard(pause, { site, agent: pause.run_agent, answered, context });
    card.element.dataset.item = "";
    entries.set(pause.id, { pause, card });
    list.append(card.element);
  }

  async function load() {
    const query = { limit: RUNS_AT_ONCE };
    const { items, more } = await getPages("pauses", "pauses", query, pages, signal);
    const isNew = ({ id }) => !entries.has(id) && !cleared.has(id);
    items.filter(isNew).sort((a, b) => a.since - b.since).forEach(add);
    older.hidden = !more;
    draw();
    const listed = new Set(items.map((pause) => pause.id));
    const missing = [...entries.values()].filter((e) => e.card.isOpen() && !listed.has(e.pause.id));
    for (const [runId, lost] of Map.groupBy(missing, ({ pause }) => pause.run_id)) {
      await enquire(runId, lost);
    }
    // Newer runs have pushed one that still waits off the last page.
    if (more && missing.some(({ card }) => card.isOpen())) pages += 1;
    draw();
  }

  /** That a pause is not listed proves nothing. Only its run knows whether it was answered. */
  async function enquire(runId, lost) {
    const turn = await get(`${runPath(runId)}/turn`, {}, signal).catch((error) => {
      if (error.status !== 404) throw error;
    });
    for (const { pause, card } of lost) {
      const item = turn?.items.find((each) => each.pause?.id === pause.id);
      if (item?.answer) card.settle(item.answer, item.answered);
      else if (!item) card.settle({ answer: "gone", reason: "Its run was deleted." });
    }
  }

  function draw(error) {
    clear.hidden = !list.querySelector(".settled");
    showState([error?.message, !entries.size], () => {
      if (error) return problem(error.message);
      const what = "Approvals, questions and reviews appear here when a run pauses.";
      return !entries.size && notice("inbox", "Nothing is waiting", what);
    });
  }

  function clearSettled() {
    for (const [id, { card }] of entries) {
      if (card.isOpen()) continue;
      card.element.remove();
      entries.delete(id);
      cleared.add(id);
    }
    draw();
  }

  function showOlder() {
    pages += 1;
    refresh();
  }

  showState([], loading);
  const refresh = poll(load, (error) => error.status && draw(error), signal);
  const tools = h(".actions", clear, signatureField(site));
  return h(".column.slim", h(".heading", h("h1", "Inbox"), tools), list, state, older);
}

function origin(pause) {
  const href = pause.thread ? chatLink(pause) : runLink(pause.run_id);
  return h(
    "p.context",
    pause.user && h("span.chip.clip", pause.user),
    h("a.clip", { href }, pause.task || pause.run_id),
    when(pause.since),
  );
}
