// The top of a run: its task, its totals, and what can be done with it as a whole.

import { post, runPath } from "../api.js";
import { h, slot } from "../dom.js";
import { ago, dollars, duration, plural, tokens } from "../format.js";
import { openDialog } from "../parts/dialog.js";
import { form } from "../parts/forms.js";
import { runLink, runsLink } from "../parts/links.js";
import { badge, when } from "../parts/notices.js";
import { signature } from "../pauses/signature.js";

export function header(trace, { viewer, served }) {
  const [title, origin, totals, actions] = [".title", "span", "span", ".actions"].map((s) => h(s));
  const [showTitle, showOrigin] = [slot(title), slot(origin)];
  const [showTotals, showActions] = [slot(totals), slot(actions)];

  function draw(run) {
    const { usage, clock } = trace;
    const running = run.status === "running";
    showTitle(run.status, () => [h("h1.clip", run.task || run.run_id), badge(run.status)]);
    showOrigin(ago(run.created), () => provenance(run));
    showActions([run.status, canResume(run)], () => !viewer && buttons(run, served()));
    const figures = [
      duration(clock.total(running)),
      plural(usage.turns, "model call"),
      `tokens: ${tokens(usage)}`,
      !running && run.usage.cost && dollars(run.usage.cost),
    ];
    showTotals(figures, () => figures.map((figure) => figure && h("span", figure)));
  }

  return { element: h("header.summary-bar", title, actions, h("p.meta", origin, totals)), draw };
}

function provenance({ agent, engine, thread, fork_of: source, created }) {
  return [
    h("span", h("a", { href: runsLink({ agent }) }, agent), ` (${engine})`),
    thread && h("span", "thread ", h("a", { href: runsLink({ thread }) }, thread)),
    source && h("span", "fork of ", h("a", { href: runLink(source) }, source)),
    h("span", when(created)),
  ];
}

function canResume({ status, pauses }) {
  const overdue = ({ deadline }) => deadline && new Date(deadline) < Date.now();
  return status === "paused" ? pauses.some(overdue) : status === "stopped" || status === "error";
}

function buttons(run, served) {
  const unfinished = run.status === "running" || run.status === "paused";
  const resume = () => post(`${runPath(run.run_id)}/resume`);
  const followUp = `#/new?${new URLSearchParams({ thread: run.thread })}`;
  return [
    served && canResume(run) && form("form", resume, h("button.primary", "Resume")),
    unfinished && h("button", { onclick: () => askToCancel(run) }, "Cancel run"),
    served && !unfinished && run.thread && h("a.button", { href: followUp }, "Follow up"),
  ];
}

function askToCancel(run) {
  const cancel = async () => {
    await post(`${runPath(run.run_id)}/cancel`, { by: signature() });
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
