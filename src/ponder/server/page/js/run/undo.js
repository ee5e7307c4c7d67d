// Undoing what a run has done, and what came of that. Both a run and a turn will do here.

import { post, runPath } from "../api.js";
import { h } from "../dom.js";
import { argumentList, oneLine } from "../format.js";
import { openDialog } from "../parts/dialog.js";
import { form } from "../parts/forms.js";
import { signature } from "../pauses/signature.js";

const STATES = { made: "stands", unknown: "unknown", undone: "undone", rehearsed: "not made" };

/** The label of the button that undoes a run, or that tries an undo again. Null if none can. */
export function undoLabel(run, site) {
  if (!site.operator || !site.serves(run.agent) || run.status === "running") return null;
  if (run.undone_by || run.restarted_as) return null;
  if (!run.writes.some(({ status }) => status === "made")) return null;
  return !run.undoes ? "Undo…" : run.status === "paused" ? null : "Undo the rest…";
}

/** `done` gets the run that undoes it. */
export function askToUndo(run, site, done) {
  const undo = async () => {
    const path = `${runPath(run.undoes ?? run.run_id)}/undo`;
    const undoing = await post(path, { by: signature(site) });
    dialog.close();
    done(undoing);
  };
  const explanation =
    "These calls are reversed, the latest first, where their tools know how. Whatever the run " +
    "waits for is declined, and it can't be resumed afterwards.";
  const standing = run.writes.filter(({ status }) => status !== "undone");
  const dialog = openDialog(
    "Undo this run?",
    form(
      "form",
      undo,
      h("p.muted", explanation),
      writeList(standing.map((write) => ({ ...write, quiet: write.status === "made" }))),
      h(".actions", h("button.grave", "Undo")),
    ),
  );
  dialog.querySelector(".close").focus(); // so that a second Enter undoes nothing
}

/** A run's writes, the latest first, with how each stands. */
export function writeList(writes) {
  const line = ({ tool, arguments: values, status, reason, quiet }) =>
    h(
      "li",
      h("code", `${tool}(${oneLine(argumentList(values))})`),
      !quiet && h("span.badge", { "data-status": STATES[status] }, STATES[status]),
      reason && h("small.muted", reason),
    );
  return h("ol.writes", { "aria-label": "Side effects" }, writes.toReversed().map(line));
}

export function undoTitle({ status }) {
  return { running: "Undoing", paused: "Undoing", ok: "Undone" }[status] ?? "Not all undone";
}
