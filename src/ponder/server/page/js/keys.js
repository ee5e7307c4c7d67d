// The keyboard. A key presses or focuses the element that has it as `data-key`, and j and k move
// among the elements with `data-item`. No single key answers a pause or stops a run.

import { h } from "./dom.js";
import { openDialog } from "./parts/dialog.js";

const KEYS = [
  ["n", "New chat"],
  ["m", "Write a message"],
  ["Shift Enter", "A new line in a message"],
  ["/", "Search or filter the list"],
  ["j k", "Next or previous in a list"],
  ["a", "Go to what waits for an answer"],
  ["Ctrl Enter", "Send a form"],
  ["Esc", "Leave a field, or close a dialog"],
  ["d", "Light or dark"],
  ["?", "These keys"],
];
const OPERATOR_KEYS = [
  ["c i r", "Chats, inbox or runs"],
  ["← →", "Fold or unfold a step"],
  ["Home End", "First or last step"],
  ["Enter", "Go to a step's details"],
  ["t p", "Timeline or plan"],
  ["f", "Fork from the selected step"],
];

export function listenForKeys() {
  addEventListener("keydown", (event) => {
    if (!event.defaultPrevented && !event.isComposing && handle(event)) event.preventDefault();
  });
}

export function showKeys(operator) {
  const row = ([keys, meaning]) =>
    h("div", h("dt", keys.split(" ").map((key) => h("kbd", key))), h("dd", meaning));
  openDialog("Keys", h("dl.keys", [...KEYS, ...(operator ? OPERATOR_KEYS : [])].map(row)));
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
