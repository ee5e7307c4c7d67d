// A modal dialog, which is gone once it closes.

import { h } from "../dom.js";

export function openDialog(title, ...contents) {
  const close = () => dialog.close();
  const dialog = h(
    "dialog.card",
    { "aria-label": title, onclose: () => dialog.remove() },
    h("h2", title),
    contents,
    h("button.quiet.close", { "aria-label": "Close", onclick: close }, "×"),
  );
  addEventListener("hashchange", close, { once: true });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
