// The trace as a tree with a waterfall. Only the rows in sight exist, so length costs nothing.

import { h } from "../dom.js";
import { duration } from "../format.js";
import { row } from "./row.js";

const ROW_HEIGHT = matchMedia("(pointer: coarse)").matches ? 44 : 30;
const SPARE_ROWS = 8;

/** `select` and `redraw` are the run view's, which calls `draw` in return. */
export function timeline(trace, { select, redraw, inspect }) {
  const folded = new Set();
  const drawn = new Map();
  const [sheet, scale] = [h(".sheet"), h("span")];
  const tree = h(
    ".rows",
    { role: "tree", "aria-label": "Timeline", tabindex: 0, "data-item": true, onkeydown },
    sheet,
  );
  tree.style.setProperty("--row", `${ROW_HEIGHT}px`);
  tree.addEventListener("scroll", redraw);
  new ResizeObserver(redraw).observe(tree);
  let lines = [];
  let current;
  let wasRunning = false;

  function fold(node) {
    if (!folded.delete(node)) folded.add(node);
    redraw();
  }

  function draw(run, selected) {
    const running = run.status === "running";
    const total = trace.clock.total(running) || 0.001;
    const atEnd = tree.scrollTop + tree.clientHeight >= tree.scrollHeight - ROW_HEIGHT / 2;
    const before = lines.length;
    lines = flatten(trace.root, folded);
    current = selected;
    sheet.style.height = `${lines.length * ROW_HEIGHT}px`;
    if ((running || wasRunning) && atEnd && lines.length > before) tree.scrollTop = 1e9;
    wasRunning = running;
    scale.textContent = duration(total);
    drawRows({ run, clock: trace.clock, total, selected });
    tree.ariaActiveDescendantElement = drawn.get(selected)?.element ?? null;
  }

  function drawRows(state) {
    const first = Math.max(0, Math.floor(tree.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const room = Math.ceil(tree.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS;
    const inSight = lines.slice(first, first + room);
    const nodes = new Set(inSight.map((line) => line.node));
    for (const [node, { element }] of drawn) {
      if (nodes.has(node)) continue;
      element.remove();
      drawn.delete(node);
    }
    inSight.forEach((line, at) => {
      if (!drawn.has(line.node)) drawn.set(line.node, row(line.node, { select, fold }));
      const { element, update } = drawn.get(line.node);
      if (sheet.children[at] !== element) sheet.insertBefore(element, sheet.children[at] ?? null);
      update(line, state);
    });
    sheet.style.paddingTop = `${first * ROW_HEIGHT}px`;
  }

  function moveTo(position) {
    const at = Math.max(0, Math.min(lines.length - 1, position));
    const highest = (at + 1) * ROW_HEIGHT - tree.clientHeight;
    tree.scrollTop = Math.min(at * ROW_HEIGHT, Math.max(highest, tree.scrollTop));
    select((current = lines[at].node));
  }

  function onkeydown(event) {
    const at = lines.findIndex((line) => line.node === current);
    const page = Math.floor(tree.clientHeight / ROW_HEIGHT);
    const moves = { j: 1, k: -1, ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page };
    const step = { ...moves, Home: -Infinity, End: Infinity }[event.key];
    const unfolded = current?.children?.length > 0 && !folded.has(current);
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (step) moveTo(at + step);
    else if (event.key === "Enter") inspect();
    else if (event.key === "ArrowRight") folded.has(current) ? fold(current) : moveTo(at + 1);
    else if (event.key !== "ArrowLeft") return;
    else if (unfolded) fold(current);
    else moveTo(lines.findLastIndex((line, n) => n < at && line.depth < lines[at].depth));
    event.preventDefault();
  }

  const head = h(
    ".row.head",
    { "aria-hidden": true },
    [h(".name", "Step"), h(".figure.tokens", "Tokens"), h(".figure", "Time")],
    h(".scale", h("span", "0"), scale),
  );
  const reveal = (node) => moveTo(lines.findIndex((line) => line.node === node));
  const focus = () => tree.focus({ preventScroll: true });
  return { element: h(".timeline", head, tree), draw, reveal, focus };
}

/** The rows that are not folded away. A branch with one thing in it shares that thing's row. */
function flatten(root, folded) {
  const lines = [];
  const visit = (node, depth, branch) => {
    if (node.kind === "branch" && node.children.length < 2) {
      return node.children.forEach((child) => visit(child, depth, node));
    }
    lines.push({ node, depth, branch, folded: folded.has(node) });
    if (!folded.has(node)) node.children.forEach((child) => visit(child, depth + 1));
  };
  visit(root, 0);
  return lines;
}
