// What matters most about a run right now: its pauses, the text being written, or how it ended.

import { artifacts, message } from "../chat/message.js";
import { h, slot } from "../dom.js";
import { argumentList, words } from "../format.js";
import { icon } from "../parts/icons.js";
import { markdown } from "../parts/markdown.js";
import { caution } from "../parts/notices.js";
import { section, text, value } from "../parts/values.js";
import { pauseCard } from "../pauses/card.js";
import { undoTitle, writeList } from "./undo.js";

const DRAFT_CHARACTERS = 4000;

/** `answered` is called when an answer was sent, and `left` when the focused card is taken away. */
export function latest(trace, { site, answered, left }) {
  const [pauses, drafts, ending] = [h(".stack"), h(".stack"), h(".stack")];
  const [showDrafts, showEnding] = [drafts, ending].map(slot);
  const [cards, seen] = [new Map(), new Set()];

  // An answered card keeps its place while another is open, so that none slides under the pointer.
  function drawPauses(run) {
    for (const [id, card] of cards) {
      const { answer, time } = trace.answers.get(id) ?? {};
      if (answer) card.settle(answer, time);
    }
    const fresh = run.pauses.filter(({ id }) => !seen.has(id) && !trace.answers.has(id));
    const isOver = fresh.length > 0 || !["running", "paused"].includes(run.status);
    if (isOver && ![...cards.values()].some((card) => card.isOpen())) {
      if (pauses.contains(document.activeElement)) left();
      pauses.replaceChildren();
      cards.clear();
    }
    for (const pause of fresh) {
      const card = pauseCard(pause, { site, agent: run.agent, answered });
      seen.add(pause.id);
      cards.set(pause.id, card);
      pauses.append(card.element);
    }
  }

  function draw(run, turn) {
    const writing = [...trace.streaming];
    drawPauses(run);
    showDrafts(writing.flatMap((node) => [node, node.version]), () => writing.map(draft));
    showEnding([run, Boolean(turn)], () => end(run, turn, trace));
  }

  return { element: h(".latest", pauses, drafts, ending), draw };
}

function draft({ event, draft: { text_delta: written, reasoning_delta: reasoning } }) {
  return h(
    "section.card.draft",
    { "aria-label": "Being written" },
    h("header", icon("model"), h("h2", `${event.agent} is writing`)),
    h(
      ".newest",
      h(
        "pre.prose",
        reasoning && h("span.muted", reasoning.slice(-DRAFT_CHARACTERS), written && "\n"),
        written.slice(-DRAFT_CHARACTERS),
      ),
    ),
  );
}

function end(run, turn, trace) {
  const { status, stop_reason: reason, error, output, calls } = run;
  if (status === "running" || status === "paused") return null;
  const why = reason ? `: ${words(reason)}` : "";
  const titles = { ok: "Answer", stopped: `Stopped${why}`, error: `Failed${why}` };
  const title = run.undoes ? undoTitle(run) : titles[status];
  const doubt = ([key, state]) => {
    const node = state === "unknown" && trace.find(key);
    if (!node) return null;
    const call = `${node.event.tool}(${argumentList((node.result ?? node.event).arguments)})`;
    return caution(h("code", call), " was started and gave no result. It may have run.");
  };
  const answer = turn?.items.findLast(({ key }) => key.startsWith("end"));
  const made = turn?.items.find(({ type }) => type === "artifacts");
  // A run that ended early has still done what it did.
  const done = status === "ok" ? [] : run.writes.filter((each) => each.status === "made");
  const writes = run.undoes || run.dry_run ? run.writes : turn?.undone_by ? [] : done;
  const plain = () => (typeof output === "string" ? markdown(output) : value(output));
  return h(
    "section.card.ending",
    { "data-status": status, "aria-label": "Outcome" },
    h("header", icon(status === "ok" ? "check" : "warning"), h("h2", title)),
    Object.entries(calls).map(doubt),
    error && text(error, "p.prose"),
    !run.undoes && output !== null && (answer ? message(answer, turn) : plain()),
    made && artifacts(made, turn),
    writes.length > 0 && section("Side effects", writeList(writes)),
  );
}
