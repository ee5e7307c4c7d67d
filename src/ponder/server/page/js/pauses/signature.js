// The name that goes into the journal with an answer or a cancellation.

import { h } from "../dom.js";

const NAME = "ponder-by";

export const signature = () => localStorage.getItem(NAME) || null;

export function signatureField() {
  const oninput = ({ target }) => localStorage.setItem(NAME, target.value.trim());
  const input = h("input", { value: signature(), placeholder: "no name", oninput });
  return h("label.inline", "Answer as", input);
}
