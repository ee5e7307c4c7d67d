// The button that copies text.

import { fill, h } from "../dom.js";
import { icon } from "./icons.js";

const SHOWN_MILLISECONDS = 1500;

export function copyButton(text, label) {
  const show = (picture, word) => fill(button, icon(picture), word);
  const onclick = async () => {
    await copy(text).then(
      () => show("check", "Copied"),
      () => show("warning", "Not copied"),
    );
    setTimeout(() => show("copy", "Copy"), SHOWN_MILLISECONDS);
  };
  const button = h("button.plain", { type: "button", "aria-label": label, onclick });
  return show("copy", "Copy");
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page that comes over plain HTTP has no `navigator.clipboard`.
  const oncopy = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", oncopy);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", oncopy);
  if (!copied) throw new Error("The browser refused.");
}
