// What matters most about a run right now: its pauses, the text being written, or how it ended.

import { h, slot } from "../dom.js";
import { words } from "../format.js";
import { icon } from "../parts/icons.js";
import { text, value } from "../parts/values.js";
import { pauseCard } from "../pauses/card.js";

const DRAFT_CHARACTERS = 4000;

export function latest(trace, { served, answered }) {
  const [pauses, drafts, ending] = [h(".stack"), h(".stack"), h(".stack")];
  const [showDrafts, showEnding] = [drafts, ending].map(slot);
  const cards = new Map();

  // A card is made once, so that what is typed into it outlives the run's other changes.
  function drawPauses(run) {
    const open = new Set(run.pauses.map((pause) => pause.id));
    for (const [id, card] of cards) {
      if (open.has(id)) continue;
      if (card.contains(document.activeElement)) answered();
      card.remove();
      cards.delete(id);
    }
    for (const pause of run.pauses.filter(({ id }) => !cards.has(id))) {
      const card = pauseCard(pause, { served: served(), answered });
      card.dataset.key = "a";
      cards.set(pause.id, card);
      pauses.append(card);
    }
  }

  function draw(run) {
    const writing = [...trace.streaming];
    drawPauses(run);
    showDrafts(writing.flatMap((node) => [node, node.version]), () => writing.map(draft));
    showEnding(run, () => end(run));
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

function end({ status, stop_reason: reason, error, output }) {
  if (status === "running" || status === "paused") return null;
  const why = reason ? `: ${words(reason)}` : "";
  const title = { ok: "Answer", stopped: `Stopped${why}`, error: `Failed${why}` }[status];
  return h(
    "section.card.ending",
    { "data-status": status, "aria-label": "Outcome" },
    h("header", icon(status === "ok" ? "check" : "warning"), h("h2", title)),
    error && text(error, "p.prose"),
    output !== null && value(output),
  );
}
