// The box that starts a run.

import { post } from "../api.js";
import { h } from "../dom.js";
import { form } from "../parts/forms.js";
import { runLink } from "../parts/links.js";

export function composer(agent, threadName) {
  const placeholder = `What should ${agent.name} do?`;
  const task = h("textarea", { "aria-label": "Task", placeholder, rows: 2, required: true });
  const thread = h("input", { value: threadName, placeholder: "none" });
  const start = async () => {
    const run = await post("runs", { task: task.value, thread: thread.value.trim() || null });
    location.hash = runLink(run.run_id);
  };
  return form(
    "form.card.composer",
    start,
    task,
    h(
      ".actions",
      h("label.inline", "In thread", thread),
      h("span.hint", h("kbd", "Ctrl"), h("kbd", "Enter")),
      h("button.primary", "Start"),
    ),
  );
}
