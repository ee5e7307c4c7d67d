// A run's plans as graphs. Each step stands to the right of all the steps that it needs.

import { h, slot, svg } from "../dom.js";
import { duration } from "../format.js";
import { asText } from "../json.js";
import { badge } from "../parts/notices.js";
import { label, standing } from "./labels.js";

const [WIDTH, HEIGHT, GAP_ACROSS, GAP_DOWN] = [208, 96, 52, 20];

export function planGraphs(trace, { select }) {
  const element = h(".plans");
  const show = slot(element);
  const boxes = new Map();

  function box(task, status, { x, y }) {
    const { title, summary } = label(task);
    const { tool, seconds } = task.event;
    const time = seconds != null && duration(seconds);
    const style = { left: `${x}px`, top: `${y}px`, width: `${WIDTH}px`, height: `${HEIGHT}px` };
    const onclick = () => select(task);
    const button = h(
      "button.box",
      { style, "data-status": status, "data-item": true, onclick, onfocus: onclick },
      h("span.line", h("span.muted.clip", title), badge(status)),
      h("span.description", summary),
      h("span.line.muted", h("code.clip", asText(tool ?? "")), time),
    );
    boxes.set(task, button);
    return button;
  }

  function graph({ agent, steps }, run) {
    const places = layOut(steps);
    const reach = (side) => Math.max(...[...places.values()].map((place) => place[side]));
    const [width, height] = [reach("x") + WIDTH, reach("y") + HEIGHT];
    const edges = [...steps.values()].flatMap((task) =>
      needs(task, steps).map((need) => edge(places.get(need), places.get(task))),
    );
    return [
      h("h3", `Planned by ${agent}`),
      h(
        ".graph",
        { style: { width: `${width}px`, height: `${height}px` } },
        svg("svg", { width, height, "aria-hidden": true }, edges),
        [...steps.values()].map((task) => box(task, standing(task, run), places.get(task))),
      ),
    ];
  }

  function draw(run, selected) {
    const plans = [...trace.plans.values()];
    const tasks = plans.flatMap(({ steps }) => [...steps.values()]);
    const key = tasks.flatMap((task) => [task.version, standing(task, run)]);
    const focused = element.contains(document.activeElement);
    show(key, () => plans.map((plan) => graph(plan, run)));
    if (focused) boxes.get(selected)?.focus({ preventScroll: true });
    for (const [task, button] of boxes) button.ariaCurrent = task === selected || null;
  }

  return { element, draw, focus: () => element.querySelector(".box")?.focus() };
}

const needs = (task, steps) => [task.event.needs ?? []].flat().flatMap((id) => steps.get(id) ?? []);

/** The top left corner of each step. It is level with what it needs, or in the next free place. */
function layOut(steps) {
  const places = new Map();
  const taken = new Set();
  const place = (task) => {
    if (places.has(task)) return places.get(task);
    places.set(task, { x: 0, y: 0 }); // an engine of your own may emit a cycle
    const inputs = needs(task, steps).map(place);
    const x = Math.max(0, ...inputs.map((input) => input.x + WIDTH + GAP_ACROSS));
    let y = inputs.length ? Math.min(...inputs.map((input) => input.y)) : 0;
    while (taken.has(`${x} ${y}`)) y += HEIGHT + GAP_DOWN;
    taken.add(`${x} ${y}`);
    return places.set(task, { x, y }).get(task);
  };
  steps.forEach(place);
  return places;
}

/** An arrow. With columns to cross, it runs between the rows, and so behind no step. */
function edge(from, to) {
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
  const half = GAP_ACROSS / 2;
  const bend = (x, y, toY) => `C${x + half} ${y} ${x + half} ${toY} ${x + GAP_ACROSS} ${toY}`;
  const lane = y1 + ((HEIGHT + GAP_DOWN) / 2) * (y2 < y1 ? -1 : 1);
  const route =
    x2 - x1 > GAP_ACROSS
      ? `${bend(x1, y1, lane)}H${x2 - GAP_ACROSS}${bend(x2 - GAP_ACROSS, lane, y2)}`
      : bend(x1, y1, y2);
  return svg("path", { d: `M${x1} ${y1}${route}m-6 -4l6 4l-6 4` });
}
