// The name that goes into the journal with an answer or a cancellation, where there is no login.

import { h } from "../dom.js";

const NAME = "ponder-by";

export const signature = (site) => (!site.user && localStorage.getItem(NAME)) || null;

export function signatureField(site) {
  if (site.viewer || site.user) return null;
  const oninput = ({ target }) => localStorage.setItem(NAME, target.value.trim());
  const input = h("input", { value: signature(site), placeholder: "no name", oninput });
  return h("label.inline", "Answer as", input);
}
