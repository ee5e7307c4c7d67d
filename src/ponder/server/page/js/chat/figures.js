// Links from the numbers in an answer to the calls that gave them.

import { h } from "../dom.js";
import { oneLine } from "../format.js";
import { runLink } from "../parts/links.js";
import { callSummary } from "../run/calls.js";

const UNTRACED = "A marked figure is in none of the run's results or inputs. Check it.";

/** Markdown moves a figure from its place in the answer's text, so it is found by its digits. */
export function markFigures(element, figures, runId) {
  if (!figures.length) return element;
  const byText = new Map(figures.toReversed().map((figure) => [figure.text, figure]));
  const texts = [...byText.keys()].sort((a, b) => b.length - a.length);
  const any = texts.map((text) => text.replace(/[^\p{L}\p{N}]/gu, "[$&]")).join("|");
  const whole = new RegExp(`(?<![A-Za-z\\d_]|\\d[.,:/-])(${any})(?![.,:/-]?\\d)`, "u");
  const mark = (text, at) => (at % 2 ? marked(byText.get(text), runId) : text);
  for (const node of textNodes(element)) node.replaceWith(...node.data.split(whole).map(mark));
  if (element.querySelector(".untraced")) element.append(h("p.muted.legend", UNTRACED));
  return element;
}

function marked({ text, key, tool, arguments: values }, runId) {
  if (!key) return h("mark.untraced", text);
  const title = `From ${tool}: ${oneLine(callSummary(values))}`;
  return h("a.traced", { href: runLink(runId, key), title }, text);
}

function textNodes(element) {
  const [walker, nodes] = [document.createTreeWalker(element, NodeFilter.SHOW_TEXT), []];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  return nodes.filter((node) => !node.parentElement.closest("a, pre, button"));
}
