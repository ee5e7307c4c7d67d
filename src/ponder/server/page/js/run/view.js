// One run, live. Events go into the trace, and each part draws from it at most once a frame.

import { get, poll, runPath } from "../api.js";
import { everyFrame, fill, h, slot } from "../dom.js";
import { loading, notice } from "../parts/notices.js";
import { details } from "./details.js";
import { header } from "./header.js";
import { standing } from "./labels.js";
import { latest } from "./latest.js";
import { planGraphs } from "./plan.js";
import { follow } from "./stream.js";
import { timeline } from "./timeline.js";
import { Trace } from "./trace.js";

const TICK_MILLISECONDS = 250;

export function runView({ site, query, recount, signal }) {
  const trace = new Trace();
  const redraw = everyFrame(draw);
  const id = query.get("id") ?? "";
  let [run, selected, turn] = [];
  let asking = new AbortController();
  const served = () => site.serves(run.agent);

  const select = (node) => {
    selected = node;
    redraw();
  };
  const inspector = h("section.card.details", { "aria-label": "Details", tabindex: 0 });
  const showDetails = slot(inspector);
  const views = {
    Timeline: timeline(trace, { select, redraw, inspect: () => inspector.focus() }),
    Plan: planGraphs(trace, { select }),
  };
  let shown = views.Timeline;
  const tabs = Object.entries(views).map(([name, view]) => {
    const onclick = () => {
      shown = view;
      draw();
      view.focus();
    };
    return { view, tab: h("button", { "data-key": name[0].toLowerCase(), onclick }, name) };
  });
  const top = header(trace, { site, acted: () => watchTurn() });
  const now = latest(trace, { site, answered: recount, left: () => shown.focus() });
  const tabBar = h(".tabs", tabs.map(({ tab }) => tab));
  const board = h("section.card.board", tabBar, tabs.map(({ view }) => view.element));
  const element = h(".run", loading());

  function draw() {
    if (!run || !trace.root || signal.aborted) return; // the status comes before the steps
    const first = !board.isConnected;
    if (first) fill(element, top.element, now.element, board, inspector);
    if (first) selected = trace.find(query.get("step"));
    if (!selected || withdrawn(selected)) selected = trace.root;
    tabBar.hidden = !trace.plans.size;
    for (const { view, tab } of tabs) {
      tab.ariaPressed = view === shown;
      view.element.hidden = view !== shown;
    }
    top.draw(run, turn);
    now.draw(run, turn);
    shown.draw(run, selected);
    drawDetails();
    if (first) shown.focus();
    if (first && selected !== trace.root) views.Timeline.reveal(selected);
  }

  function drawDetails() {
    const whole = selected === trace.root && run;
    const version = selected.draft ? "draft" : selected.version;
    const key = [selected, version, standing(selected, run), whole];
    showDetails(key, () => details(selected, run, { served }));
  }

  function take(name, data) {
    if (name === "run") {
      run = data;
      watchTurn();
      recount();
    } else trace.add(data);
    redraw();
  }

  /** A run's turn has its files and figures, and knows whether its thread lets it be resumed. */
  function watchTurn() {
    asking.abort();
    [asking, turn] = [new AbortController(), null];
    const either = AbortSignal.any([signal, asking.signal]);
    const load = async () => {
      turn = await get(`${runPath(id)}/turn`, {}, either);
      if (!turn.resumable) asking.abort();
      redraw();
    };
    if (!["running", "paused"].includes(run.status)) poll(load, () => {}, either);
  }

  function fail(error) {
    run = null;
    const title = error.status === 404 ? "No such run" : "This run can't be shown";
    fill(element, notice("warning", title, error.message));
  }

  const tick = setInterval(() => run && run.status !== "ok" && redraw(), TICK_MILLISECONDS);
  signal.addEventListener("abort", () => clearInterval(tick));
  follow(id, take, signal, { drafts: true }).catch(fail);
  return element;
}

const withdrawn = (node) => node.parent && !node.parent.children.includes(node);
