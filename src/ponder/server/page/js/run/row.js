// One row of the timeline: its label, its figures and its bar of the waterfall.

import { h, slot } from "../dom.js";
import { count, duration } from "../format.js";
import { icon } from "../parts/icons.js";
import { isOpen, label, standing } from "./labels.js";

let made = 0;

export function row(node, { select, fold }) {
  const [name, tokens, time] = [h(".name"), h(".figure.tokens"), h(".figure")];
  const bar = h(".bar");
  const element = h(
    ".row",
    { id: `row-${++made}`, role: "treeitem", "data-kind": node.kind, onclick: () => select(node) },
    [name, tokens, time, h(".track", bar)],
  );
  const showName = slot(name);

  function update({ depth, branch, folded }, { run, clock, total, selected }) {
    const status = standing(node, run);
    const from = clock.at(node.start);
    const waits = status === "paused" && !node.children.length;
    const to = status === "running" || !node.parent ? total : clock.at(node.end);
    const lasts = node.kind === "model" || node.kind === "tool" || node.children.length > 0;
    showName([node.version, status, node.children.length > 0, branch], () =>
      contents(node, branch, status, fold),
    );
    name.style.setProperty("--depth", depth);
    tokens.textContent = node.tokens ? count(node.tokens) : "";
    time.textContent = lasts && !waits ? duration(to - from) : "";
    bar.style.setProperty("--from", from / total);
    bar.style.setProperty("--length", (to - from) / total);
    bar.classList.toggle("point", !lasts || waits);
    element.dataset.status = status ?? "";
    element.ariaLevel = depth + 1;
    element.ariaSelected = node === selected;
    element.ariaExpanded = node.children.length ? !folded : null;
  }

  return { element, update };
}

function contents(node, branch, status, fold) {
  const { icon: picture, title, summary } = label(node);
  const onclick = () => fold(node);
  const writing = node.kind === "model" && isOpen(node);
  return [
    node.children.length ? h("span.fold", { onclick }, icon("chevron")) : h("span.fold"),
    icon(picture),
    h("strong.clip", title),
    branch?.task && h("span.chip", `step ${branch.name}`),
    h(writing ? "span.summary.tail" : "span.summary.clip", h("span", summary)),
    status && status !== "running" && h("span.state", status),
  ];
}
