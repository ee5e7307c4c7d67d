// What a person can do about each kind of pause.
//
// A choice has a `label`. One with an `answer` is sent at once. One with a `form` asks for more
// first: the form gives its `fields`, a word to `confirm` with, and how to `read` the answer.

import { h } from "../dom.js";
import { valueField } from "../parts/forms.js";

export function choices(pause) {
  switch (pause.kind) {
    case "approval":
      return [
        approve("Approve"),
        Object.keys(pause.arguments ?? {}).length > 0 && edit(pause.arguments),
        reject("Reject"),
        respond("Give a result", "Result", "The tool will not run. The model gets this instead."),
      ].filter(Boolean);
    case "review":
      return [approve("Approve"), respond("Respond", "Response"), reject("Reject")];
    case "question":
      return [{ ...respond("Answer", "Answer"), open: true }, reject("Decline")];
    case "unknown_outcome":
      return [
        respond("It happened", "Result", "The model gets this as the tool's result."),
        retry(),
        reject("Give up", "The model is told that nobody knows whether it happened."),
      ];
    default:
      return [approve("Stop waiting")];
  }
}

const approve = (label) => ({ label, answer: { answer: "approve" }, primary: true });

const note = (text) => text && h("p.muted", text);

/** Only what was changed is sent, so the other arguments stay exactly as they are stored. */
function edit(values) {
  const form = () => {
    const fields = Object.entries(values).map(([name, value]) => valueField(name, value));
    const read = () => {
      const changes = fields.filter((each) => each.changed()).map((f) => [f.name, f.read()]);
      return { answer: "approve", arguments: changes.length ? Object.fromEntries(changes) : null };
    };
    return { fields: fields.map((field) => field.element), confirm: "Approve as edited", read };
  };
  return { label: "Edit", form, showsArguments: true };
}

function reject(label, consequence) {
  const form = () => {
    const reason = h("textarea", { rows: 1, placeholder: "Optional. The model reads it." });
    const read = () => ({ answer: "reject", reason: reason.value.trim() || null });
    const fields = [note(consequence), h("label.field", "Reason", reason)];
    return { fields, confirm: label, read };
  };
  return { label, form, grave: true };
}

function respond(label, name, consequence) {
  const form = () => {
    const field = valueField(name, "", { required: true });
    const read = () => ({ answer: "respond", value: field.read() });
    return { fields: [note(consequence), field.element], confirm: "Send", read };
  };
  return { label, form };
}

function retry() {
  const form = () => ({
    fields: note("If the first attempt took effect, this will repeat it."),
    confirm: "Run it again",
    read: () => ({ answer: "retry" }),
  });
  return { label: "Run it again", form, grave: true };
}
