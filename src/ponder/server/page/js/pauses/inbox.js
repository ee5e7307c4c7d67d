// Everything that waits for a person.
//
// A card never moves while the inbox is open: new ones join at the end, and answered ones stay
// until they are cleared. Otherwise a click could land on a call that nobody has read.

import { fill, h, slot } from "../dom.js";
import { runLink } from "../parts/links.js";
import { loading, notice, problem, when } from "../parts/notices.js";
import { pauseCard } from "./card.js";
import { signatureField } from "./signature.js";

const DONE = { approve: "Approved", reject: "Rejected", respond: "Answered", retry: "Run again" };

export function inboxView({ info, waiting, signal }) {
  const entries = new Map();
  const [list, state] = [h(".inbox"), h("div")];
  const showState = slot(state);
  const clear = h("button", { hidden: true, onclick: clearSettled }, "Clear answered");
  const older = h("button", { hidden: true, onclick: () => waiting.showMore() }, "Show older");

  function add(pause) {
    const entry = { verdict: h("strong.verdict", { role: "status" }) };
    const answered = ({ answer }) => {
      settle(entry, (entry.done = DONE[answer]));
      waiting.refresh();
    };
    const task = h("a.clip", { href: runLink(pause.run_id) }, pause.task || pause.run_id);
    const context = h("p.context", task, when(pause.since));
    const served = pause.run_agent === info.agent?.name;
    entry.card = pauseCard(pause, { served, answered, context });
    entry.card.dataset.item = "";
    entry.card.querySelector("header").append(entry.verdict);
    entries.set(pause.id, entry);
    list.append(entry.card);
  }

  function update({ pauses, more, error }) {
    const open = new Set(pauses?.map((pause) => pause.id));
    for (const pause of pauses ?? []) if (!entries.has(pause.id)) add(pause);
    // A pause also leaves the list for a moment while its run goes on with another's answer.
    for (const [id, entry] of entries) {
      settle(entry, entry.done ?? (!open.has(id) && "Not waiting"));
    }
    clear.hidden = !list.querySelector(".settled");
    older.hidden = !more;
    showState([error?.message, !pauses, !entries.size], () => {
      if (error?.status) return problem(error.message);
      if (!pauses) return loading();
      const what = "Approvals, questions and reviews appear here when a run pauses.";
      return !entries.size && notice("inbox", "Nothing is waiting", what);
    });
  }

  function clearSettled() {
    for (const [id, { card }] of entries) {
      if (!card.matches(".settled")) continue;
      card.remove();
      entries.delete(id);
    }
    waiting.refresh();
  }

  waiting.subscribe(update, signal);
  waiting.refresh();
  const tools = h(".actions", clear, !info.viewer && signatureField());
  return h(".column.slim", h(".heading", h("h1", "Inbox"), tools), list, state, older);
}

function settle({ card, verdict }, how) {
  if (verdict.textContent === (how || "")) return;
  fill(verdict, how);
  card.classList.toggle("settled", Boolean(how));
  card.querySelector(".controls")?.toggleAttribute("disabled", Boolean(how));
}
