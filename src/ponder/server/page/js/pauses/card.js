// One pause, with the controls that answer it.

import { post, runPath } from "../api.js";
import { fill, h } from "../dom.js";
import { asText } from "../json.js";
import { form } from "../parts/forms.js";
import { icon } from "../parts/icons.js";
import { problem } from "../parts/notices.js";
import { argumentTable, text } from "../parts/values.js";
import { choices } from "./choices.js";
import { signature } from "./signature.js";

const TITLES = {
  approval: "Approval",
  question: "Question",
  review: "Review",
  wait: "Waiting",
  unknown_outcome: "Unknown outcome",
};

/** `answered` gets the answer once it is stored. `context` is shown under the title. */
export function pauseCard(pause, { served, answered, context }) {
  const [controls, report] = [h("fieldset.controls"), h(".report")];
  const call = pause.tool && argumentTable(pause.arguments);
  const label = `${TITLES[pause.kind]}: ${pause.tool ?? pause.agent}`;
  const card = h(
    "article.card.pause",
    { "data-kind": pause.kind, "aria-label": label, tabindex: -1 },
    h(
      "header",
      icon(pause.kind === "unknown_outcome" ? "warning" : "pause"),
      h("h2", TITLES[pause.kind], pause.tool && h("code", pause.tool)),
      h("span.muted.clip", pause.agent),
    ),
    context,
    pause.kind !== "approval" && text(pause.prompt, "p.prose"),
    call,
    pause.deadline && h("p.muted", `Until ${new Date(pause.deadline).toLocaleString()}`),
    served ? controls : h("p.muted", "This server lacks its agent, so it can't take an answer."),
    report,
  );

  async function send(answer) {
    const answers = { [pause.id]: { ...answer, by: signature() } };
    await post(`${runPath(pause.run_id)}/resume`, { answers });
    card.focus();
    answered(answer);
  }

  async function sendAtOnce(answer) {
    controls.disabled = true;
    fill(report);
    await send(answer).catch((error) => {
      fill(report, problem(error.message));
      controls.disabled = false;
      card.focus();
    });
  }

  function button(choice) {
    const onclick = ({ detail: clicks }) => {
      if (clicks > 1) return; // the second of a double click may land on the next pause
      if (choice.answer) return sendAtOnce(choice.answer);
      offer(choice);
      (controls.querySelector("textarea") ?? card).focus();
    };
    const selector = choice.primary ? "button.primary" : "button";
    return h(selector, { type: "button", onclick }, choice.label);
  }

  /** Show a choice's form, or with none, the choices. */
  function offer(chosen) {
    const all = choices(pause);
    const choice = chosen ?? all.find((each) => each.open);
    fill(report);
    if (call) call.hidden = Boolean(choice?.showsArguments);
    if (!choice) return fill(controls, h(".actions", all.map(button)));
    const { fields, confirm, read } = choice.form();
    const back = () => {
      offer();
      card.focus();
    };
    const others = chosen
      ? h("button", { type: "button", onclick: back }, "Back")
      : all.filter((each) => each !== choice).map(button);
    const submit = h(choice.grave ? "button.grave" : "button.primary", confirm);
    const rest = form("form", () => send(read()), fields, h(".actions", submit, others));
    fill(controls, !chosen && h(".actions", pause.options.map(suggestion)), rest);
  }

  function suggestion(value) {
    return button({ label: asText(value), answer: { answer: "respond", value } });
  }

  offer();
  return card;
}
