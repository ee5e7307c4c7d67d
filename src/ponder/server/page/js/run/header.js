// The top of a run: its task, its totals, and what can be done with it as a whole.

import { post, runPath } from "../api.js";
import { fill, h, slot } from "../dom.js";
import { dollars, duration, plural, tokens } from "../format.js";
import { openDialog } from "../parts/dialog.js";
import { form } from "../parts/forms.js";
import { chatLink, runLink, runsLink } from "../parts/links.js";
import { badge, problem, when } from "../parts/notices.js";
import { signature } from "../pauses/signature.js";
import { askToUndo, undoLabel } from "./undo.js";

export function header(trace, { site, acted }) {
  const [title, origin, totals, actions] = [".title", "span", "span", ".actions"].map((s) => h(s));
  const [showTitle, showOrigin] = [slot(title), slot(origin)];
  const [showTotals, showActions] = [slot(totals), slot(actions)];
  const report = h(".report");

  /** A refusal outlives the button, which goes once the page has caught up with the run. */
  async function resume({ run_id: id }) {
    fill(report);
    await post(`${runPath(id)}/resume`).catch((error) => fill(report, problem(error.message)));
    acted();
  }

  /** `turn` is there for a run that has ended, and says whether it can go on. */
  function draw(run, turn) {
    const { usage, clock } = trace;
    const running = run.status === "running";
    showTitle(run.status, () => [
      h("h1.clip", run.task || run.run_id),
      run.fork_of && badge("fork"),
      run.dry_run && badge("dry run"),
      badge(run.status),
    ]);
    const now = turn ?? run; // the stream of a finished run has ended, and it can still be undone
    showOrigin([now.undone_by, now.restarted_as], () => provenance({ ...run, ...turn }));
    const resumable = turn?.resumable ?? (site.serves(run.agent) && isOverdue(run));
    const key = [run.status, resumable, undoLabel(now, site)];
    showActions(key, () => buttons(now, resumable && resume, site));
    const figures = [
      duration(clock.total(running)),
      plural(usage.turns, "model call"),
      `tokens: ${tokens(usage)}`,
      !running && run.usage.cost && dollars(run.usage.cost),
    ];
    showTotals(figures, () => figures.map((figure) => figure && h("span", figure)));
  }

  const meta = h("p.meta", origin, totals);
  return { element: h("header.summary-bar", title, actions, meta, report), draw };
}

const KIN = {
  fork_of: "fork of",
  undoes: "undoes",
  undone_by: "undone by",
  restarts: "restarts",
  restarted_as: "restarted as",
};

function provenance(run) {
  const { agent, engine, thread, user, created } = run;
  const kin = ([name, how]) =>
    run[name] && h("span", `${how} `, h("a", { href: runLink(run[name]) }, run[name]));
  return [
    h("span", h("a", { href: runsLink({ agent }) }, agent), ` (${engine})`),
    user && h("span", "user ", h("a", { href: runsLink({ user }) }, user)),
    thread && h("span", "thread ", h("a", { href: runsLink({ thread, user }) }, thread)),
    Object.entries(KIN).map(kin),
    h("span", when(created)),
  ];
}

function isOverdue({ status, pauses }) {
  const passed = ({ deadline }) => deadline && new Date(deadline) < Date.now();
  return status === "paused" && pauses.some(passed);
}

function buttons(run, resume, site) {
  const unfinished = run.status === "running" || run.status === "paused";
  const onclick = () => askToCancel(run, site);
  const undo = () => askToUndo(run, site, ({ run_id: id }) => (location.hash = runLink(id)));
  return [
    resume && form("form", () => resume(run), h("button.primary", "Resume")),
    unfinished && !site.viewer && h("button", { onclick }, "Cancel run"),
    undoLabel(run, site) && h("button", { onclick: undo }, undoLabel(run, site)),
    run.thread && h("a.button", { href: chatLink(run) }, "Open chat"),
  ];
}

function askToCancel(run, site) {
  const cancel = async () => {
    await post(`${runPath(run.run_id)}/cancel`, { by: signature(site) });
    dialog.close();
  };
  const dialog = openDialog(
    "Cancel this run?",
    form(
      "form",
      cancel,
      h("p.muted", "It stops, and whatever it waits for is declined. Nothing is undone."),
      h(".actions", h("button.grave", "Cancel run")),
    ),
  );
}
