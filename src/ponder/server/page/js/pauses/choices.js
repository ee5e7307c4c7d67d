// What a person can do about each kind of pause.
//
// A choice has a `label`. One with an `answer` is sent at once. One with a `form` asks for more
// first: the form, which may come as a promise, gives its `fields`, a word to `confirm` with, and
// how to `read` the answer.

import { get, runPath } from "../api.js";
import { h } from "../dom.js";
import { valueField } from "../parts/forms.js";
import { argumentFields, formFields, schemaField } from "./fields.js";

export function choices(pause, { operator }) {
  const instead = "The tool will not run. The model gets this instead.";
  switch (pause.kind) {
    case "approval":
      return [
        approve("Approve"),
        operator && Object.keys(pause.arguments ?? {}).length > 0 && edit(pause),
        reject("Reject"),
        operator && result(pause, "Give a result", instead),
      ].filter(Boolean);
    case "review":
      return [approve("Approve"), respond("Respond", "Response"), reject("Reject")];
    case "question":
      return [{ ...reply(pause), open: true }, reject("Decline")];
    case "unknown_outcome":
      return [
        result(pause, "It happened", "The model gets this as the tool's result."),
        retry(),
        reject("Give up", "The model is told that nobody knows whether it happened."),
      ];
    default:
      return [approve("Stop waiting")];
  }
}

const approve = (label) => ({ label, answer: { answer: "approve" }, primary: true });

const note = (text) => text && h("p.muted", text);

const schemas = ({ run_id, id }) => get(`${runPath(run_id)}/pauses/${id}/schemas`);

/** Only what was changed is sent, so the other arguments stay exactly as they are stored. */
function edit(pause) {
  const form = async () => {
    const fields = argumentFields((await schemas(pause)).arguments, pause.arguments);
    const read = () => {
      const changes = fields.changes();
      return { answer: "approve", arguments: changes.length ? Object.fromEntries(changes) : null };
    };
    return { fields: fields.element, confirm: "Approve as edited", read };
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

function respond(label, name) {
  return { label, form: () => responding(valueField(name, "", { required: true })) };
}

/** Whether a question has fields to fill in. Any other is answered in words. */
export const isForm = ({ schema }) => Object.keys(schema?.properties ?? {}).length > 0;

function reply(pause) {
  if (!isForm(pause)) return respond("Answer", "Answer");
  return { label: "Answer", form: () => responding(formFields(pause.schema)) };
}

function result(pause, label, consequence) {
  const form = async () => {
    const { result: schema } = await schemas(pause);
    const typed = schema && schema.type !== "null" && schemaField("result", schema);
    return responding(typed || valueField("Result", "", { required: true }), consequence);
  };
  return { label, form };
}

function responding(field, consequence) {
  const read = () => ({ answer: "respond", value: field.read() });
  return { fields: [note(consequence), field.element], confirm: "Send", read };
}

function retry() {
  const form = () => ({
    fields: note("If the first attempt took effect, this will repeat it."),
    confirm: "Run it again",
    read: () => ({ answer: "retry" }),
  });
  return { label: "Run it again", form, grave: true };
}
