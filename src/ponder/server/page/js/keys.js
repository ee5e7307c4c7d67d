// The keyboard. A key presses or focuses the element that has it as `data-key`, and j and k move
// among the elements with `data-item`. No single key answers a pause or stops a run.

import { h } from "./dom.js";
import { openDialog } from "./parts/dialog.js";

const KEYS = [
  ["r", "Runs"],
  ["i", "Inbox"],
  ["n", "New run"],
  ["/", "Filter the runs"],
  ["[ ]", "Newer or older runs"],
  ["j k", "Next or previous run, step or pause"],
  ["← →", "Fold or unfold a step"],
  ["Home End", "First or last step"],
  ["Enter", "Open a run, or go to a step's details"],
  ["t p", "Timeline or plan"],
  ["a", "Go to what the run waits for"],
  ["f", "Fork from the selected step"],
  ["Ctrl Enter", "Send a form"],
  ["Esc", "Leave a field, or close a dialog"],
  ["d", "Light or dark"],
  ["?", "These keys"],
];

export function listenForKeys() {
  addEventListener("keydown", (event) => {
    if (!event.defaultPrevented && !event.isComposing && handle(event)) event.preventDefault();
  });
}

export function showKeys() {
  const row = ([keys, meaning]) =>
    h("div", h("dt", keys.split(" ").map((key) => h("kbd", key))), h("dd", meaning));
  openDialog("Keys", h("dl.keys", KEYS.map(row)));
}

function handle({ key, target, ctrlKey, metaKey, altKey }) {
  const typing = target.matches("input:not([type=checkbox]), textarea, select");
  if (key === "Enter" && (ctrlKey || metaKey) && target.form) {
    target.form.requestSubmit();
    return true;
  }
  if (ctrlKey || metaKey || altKey || document.querySelector("dialog[open]")) return false;
  if (typing) return key === "Escape" && focus(target.closest("[tabindex]"));
  if (key === "j" || key === "k") return move(target, key === "j" ? 1 : -1);
  const bound = visible("[data-key]").find((element) => element.dataset.key === key);
  if (!bound?.matches("a, button")) return focus(bound);
  bound.click();
  return true;
}

function move(from, step) {
  const items = visible("[data-item]");
  const at = items.findIndex((item) => item.contains(from));
  return focus(items[at < 0 ? 0 : at + step]);
}

function focus(element) {
  element?.focus();
  return Boolean(element);
}

function visible(selector) {
  return [...document.querySelectorAll(selector)].filter((element) => element.checkVisibility());
}
