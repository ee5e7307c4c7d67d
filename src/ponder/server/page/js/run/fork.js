// The dialog that starts a new run from a step of this one.

import { post, runPath } from "../api.js";
import { h } from "../dom.js";
import { openDialog } from "../parts/dialog.js";
import { form, valueField } from "../parts/forms.js";
import { runLink } from "../parts/links.js";

export function askToFork(run, { kind, step, result }) {
  const field = kind === "tool" && valueField("Result", result?.result ?? "");
  const onchange = () => (field.element.hidden = !standIn.checked);
  const standIn = h("input", { type: "checkbox", onchange });
  const thread = h("input", { placeholder: "none" });
  const fork = async () => {
    const body = { at: step.id, thread: thread.value.trim() || null };
    if (standIn.checked) body.result = field.read();
    location.hash = runLink((await post(`${runPath(run.run_id)}/fork`, body)).run_id);
  };
  if (field) onchange();
  const explanation =
    "A new run keeps the steps before this one and does the rest anew. Tools from here on run " +
    "again, with their side effects. This run is left as it is.";
  openDialog(
    "Fork from here",
    form(
      "form",
      fork,
      h("p.muted", explanation),
      field && [h("label.check", standIn, "Give this call a result instead"), field.element],
      h("label.field", "New thread", thread),
      h(".actions", h("button.primary", "Fork")),
    ),
  );
}
