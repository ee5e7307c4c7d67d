// One pause, with the controls that answer it, and then with its answer.

import { post, runPath } from "../api.js";
import { fill, h, slot } from "../dom.js";
import { oneLine } from "../format.js";
import { asText } from "../json.js";
import { form } from "../parts/forms.js";
import { icon } from "../parts/icons.js";
import { problem, when } from "../parts/notices.js";
import { argumentTable, text } from "../parts/values.js";
import { choices } from "./choices.js";
import { isMeant } from "./guard.js";
import { signature } from "./signature.js";
import { sourcesOf, warnings } from "./sources.js";
import { verdict } from "./verdict.js";

const TITLES = {
  approval: "Approval",
  question: "Question",
  review: "Review",
  wait: "Waiting",
  unknown_outcome: "Unknown outcome",
};
const MOVED = "This moved under the pointer, so the click did not count. Read it first.";
const UNSERVED = "This server lacks its agent, so it can't take an answer.";
const TOO_LATE = "It had been answered already, so your answer was not used.";

/** The form that is open for each pause, so that what was typed outlives its card. */
const opened = new Map();

/**
 * `agent` is the run's. `answered` is called once an answer was sent, and `context` is shown under
 * the title. Without `asks`, a question has no field of its own.
 */
export function pauseCard(pause, { site, agent, answered, context, asks = true }) {
  const [controls, report, call] = [h("fieldset.controls"), h(".report"), h("div")];
  const outcome = h("p.verdict", { role: "status" });
  const showOutcome = slot(outcome);
  const refusal = !site.serves(agent) && UNSERVED;
  const label = `${TITLES[pause.kind]}: ${pause.tool ?? pause.agent}`;
  const element = h(
    "article.card.pause",
    { "data-kind": pause.kind, "data-key": "a", "aria-label": label, tabindex: -1 },
    h(
      "header",
      icon(pause.kind === "unknown_outcome" ? "warning" : "pause"),
      h("h2", TITLES[pause.kind], pause.tool && h("code", pause.tool)),
      site.operator && h("span.muted.clip", pause.agent),
    ),
    context,
    pause.prompt && !isPlainApproval(pause) && text(pause.prompt, "p.prose"),
    fill(call, argumentTable(pause.arguments, (name) => sourcesOf(pause, name))),
    warnings(pause),
    pause.deadline && h("p.muted", `Until ${new Date(pause.deadline).toLocaleString()}`),
    fill(controls, refusal && h("p.muted", refusal)),
    outcome,
    report,
  );
  const isOpen = () => !element.matches(".settled");
  controls.addEventListener("click", guard, { capture: true });

  function guard(click) {
    const button = click.target.closest(".actions button");
    if (!button || isMeant(click, button) || !button.matches("[data-sends]")) return;
    click.preventDefault();
    click.stopPropagation();
    fill(report, h("p.muted", { role: "alert" }, MOVED));
  }

  async function send(answer) {
    const by = signature(site);
    const answers = { [pause.id]: { ...answer, by } };
    try {
      const run = await post(`${runPath(pause.run_id)}/resume`, { answers });
      const late = run.diagnostics?.some(({ code }) => code === "already_answered");
      if (!late && isOpen()) settle({ ...answer, by: site.user ?? by }, Date.now() / 1000);
      element.focus({ preventScroll: true });
    } catch (error) {
      if (!(error.status === 409 && /already answered/.test(error.message))) throw plain(error);
      fill(report, problem(TOO_LATE));
    } finally {
      answered();
    }
  }

  async function choose(choice) {
    controls.disabled = true;
    fill(report);
    try {
      if (choice.answer) await send(choice.answer);
      else if (isOpen()) opened.set(pause.id, { choice, made: await choice.form() });
    } catch (error) {
      fill(report, problem(error.message));
    }
    controls.disabled = false;
    if (!choice.answer && isOpen()) offer();
    const field = !choice.answer && controls.querySelector("input, textarea, select");
    (field || element).focus({ preventScroll: !field });
  }

  function button(choice) {
    const onclick = () => choose(choice);
    const attributes = { type: "button", "data-sends": "answer" in choice, onclick };
    return h(choice.primary ? "button.primary" : "button", attributes, choice.label);
  }

  const suggestion = (value) =>
    button({ label: asText(value), answer: { answer: "respond", value } });

  /** Show the form that is open, or else the choices. */
  function offer() {
    const all = choices(pause, site);
    const first = asks && all.find((each) => each.open);
    if (first && !opened.has(pause.id)) opened.set(pause.id, { choice: first, made: first.form() });
    const { choice, made } = opened.get(pause.id) ?? {};
    const suggestions = h(".actions", pause.options.map(suggestion));
    const others = all.filter((each) => !each.open).map(button);
    call.hidden = !pause.tool || Boolean(choice?.showsArguments);
    if (!choice) return fill(controls, suggestions, h(".actions", others));
    const back = () => {
      opened.delete(pause.id);
      fill(report);
      offer();
      element.focus();
    };
    const tone = choice.grave ? "grave" : "primary";
    const submit = h(`button.${tone}`, { "data-sends": true }, made.confirm);
    const rest = choice.open ? others : h("button", { type: "button", onclick: back }, "Back");
    const asking = form("form", () => send(made.read()), made.fields, h(".actions", submit, rest));
    fill(controls, choice.open && suggestions, asking);
  }

  /** Show how it was answered. The card keeps its height while one below it could move. */
  function settle(answer, time) {
    const { title, detail } = verdict(pause, answer);
    const others = document.querySelectorAll(".pause:not(.settled)").length > 1;
    const { height } = element.getBoundingClientRect();
    if (isOpen() && others) element.style.minHeight = `${height}px`;
    opened.delete(pause.id);
    element.classList.add("settled");
    element.dataset.answer = answer.answer;
    delete element.dataset.key;
    controls.hidden = true;
    showOutcome([title, detail], () => {
      const note = (name) => {
        if (!Object.hasOwn(answer.arguments ?? {}, name)) return sourcesOf(pause, name);
        const was = pause.arguments[name];
        return was !== undefined && h("del", oneLine(asText(was)));
      };
      fill(call, argumentTable({ ...pause.arguments, ...answer.arguments }, note));
      return [h("span", h("strong", title), detail && ` ${detail}`), time && when(time)];
    });
    call.hidden = !pause.tool;
  }

  call.hidden = !pause.tool;
  if (!refusal) offer();
  return { element, settle, isOpen };
}

/** Its prompt says no more than its arguments do. */
const isPlainApproval = ({ kind, prompt, tool }) =>
  kind === "approval" && prompt.startsWith(`Approve ${tool}(`);

/** Why a tool refused its arguments, without the signature that a model is told. */
function plain(error) {
  const [, problems] = error.message.match(/Invalid arguments\. (.*?)(?: Expected: .*)?$/s) ?? [];
  return problems ? new Error(`Nothing was run. ${problems}`) : error;
}
