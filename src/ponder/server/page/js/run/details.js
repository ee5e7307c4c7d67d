// Everything about the selected node.

import { h } from "../dom.js";
import { count, dollars, duration, moment, tokens, words } from "../format.js";
import { asText, isObject, spell } from "../json.js";
import { citations } from "../parts/citations.js";
import { icon } from "../parts/icons.js";
import { badge } from "../parts/notices.js";
import { argumentTable, disclosure, facts, section, table, text, value } from "../parts/values.js";
import { stateNote } from "./calls.js";
import { askToFork } from "./fork.js";
import { label, standing } from "./labels.js";
import { message, request } from "./request.js";

const BODIES = {
  ...{ agent, attempt, branch, model, pause, task, tool },
  message: received,
  provider_call: provided,
};

export function details(node, run, { served }) {
  const { icon: picture, title } = label(node);
  const status = standing(node, run);
  const onclick = () => askToFork(run, node);
  const mayFork = node.step && served() && !run.undoes;
  const body = Object.hasOwn(BODIES, node.kind) ? BODIES[node.kind] : step;
  return [
    h(
      "header",
      { "data-kind": node.kind },
      icon(picture),
      h("h2.clip", title),
      status && badge(status),
      mayFork && h("button", { "data-key": "f", onclick }, "Fork from here"),
    ),
    body(node, run),
  ];
}

function agent({ event, finish, step, parent }, run) {
  return [
    facts([
      ["Engine", event.engine],
      ["Stage", event.stage],
      ["Started", moment(event.time)],
      ["Stop reason", finish?.stop_reason && words(finish.stop_reason)],
      ["Run", !parent && h("code", run.run_id)],
    ]),
    section("Task", text(event.task ?? "", "pre.prose")),
    step && section("Answer", value(step.result)),
    parent ? failure(finish?.error) : wholeRun(run),
  ];
}

function wholeRun({ usage, diagnostics, sources }) {
  const rows = Object.entries(usage.by_agent).map(([name, used]) => {
    return [name, used.turns, used.input_tokens ?? "unknown", used.output_tokens ?? "unknown"];
  });
  const columns = ["agent", "model calls", "tokens in", "tokens out"];
  const diagnostic = ({ level, message, remedy }) =>
    h("p.diagnostic", { "data-level": level }, message, " ", h("span.muted", remedy));
  const source = ([number, passage]) => [
    h("h4", `[${number}] ${passage.source ?? ""}`),
    text(passage.text, "pre.prose"),
  ];
  return [
    diagnostics.length > 0 && section("Diagnostics", diagnostics.map(diagnostic)),
    rows.length > 0 && section("Usage", table(columns, rows)),
    Object.keys(sources).length > 0 && section("Sources", Object.entries(sources).map(source)),
  ];
}

function model({ event, draft }) {
  if (draft) return h("p.muted", "The reply is being written.");
  const { usage } = event;
  return [
    facts([
      ["Model", event.model],
      ["Time", duration(event.seconds)],
      ["Tokens", tokens(usage)],
      ["Cached", usage.cached_tokens > 0 && count(usage.cached_tokens)],
      ["Reasoning", usage.reasoning_tokens > 0 && count(usage.reasoning_tokens)],
      ["Cost", usage.cost && dollars(usage.cost)],
    ]),
    failure(event.problem),
    section("Reply", message(event.message)),
    section("Request", request(event)),
  ];
}

function tool({ event, result }, run) {
  const state = (result || run.status !== "running") && run.calls[event.key];
  const [asked, used] = [event.arguments, (result ?? event).arguments];
  const edited = spell(asked) !== spell(used);
  const returned = result && result.error === null;
  const read = returned && result.content !== asText(result.result) && result.content;
  return [
    stateNote(state),
    state !== "unknown" && failure(result?.error),
    returned && section(state === "forked" ? "Made-up result" : "Result", value(result.result)),
    Object.keys(used).length > 0 &&
      section(edited ? "Arguments, as edited" : "Arguments", argumentTable(used)),
    edited && section("Arguments that the model gave", argumentTable(asked)),
    read && disclosure("The result as text for the model", () => text(read)),
    facts([
      ["Agent", event.agent],
      ["Called", moment(event.time)],
      ["Time", result && !state && duration(result.seconds)],
    ]),
  ];
}

function provided({ event: { result } }) {
  const call = ({ tool, arguments: values }) =>
    section(tool, isObject(values) ? argumentTable(values) : value(values));
  return [
    h("p.muted", "The model's provider did this itself. No gate or approval saw it."),
    result.calls.map(call),
    result.citations.length > 0 && section("Cited", citations(result.citations)),
  ];
}

function pause({ event: { pause, answer, time } }) {
  return [
    facts([
      ["Pause", words(pause.kind)],
      ["Answered", moment(time)],
    ]),
    section("Asked", text(pause.prompt, "pre.prose")),
    answer.arguments && section("Changed arguments", argumentTable(answer.arguments)),
    answer.reason && section("Reason", text(answer.reason, "pre.prose")),
    answer.answer === "respond" && section("Answer", value(answer.value)),
  ];
}

function attempt({ event }) {
  return [
    h("p.muted", "The run was resumed after this."),
    facts([
      ["Stop reason", event.stop_reason && words(event.stop_reason)],
      ["Ended", moment(event.time)],
    ]),
    failure(event.error),
  ];
}

function received({ event }) {
  return text(event.text, "pre.prose");
}

function task({ event, call }) {
  // Once the call is made, its arguments have the results of earlier steps filled in.
  const values = call ? (call.result ?? call.event).arguments : event.arguments;
  const given = isObject(values) && Object.keys(values).length > 0;
  return [
    text(asText(event.description ?? ""), "pre.prose"),
    facts([
      ["Tool", event.tool && asText(event.tool)],
      ["Needs", [event.needs ?? []].flat().join(", ")],
      ["Time", event.seconds != null && duration(event.seconds)],
    ]),
    given && section(call ? "Arguments" : "Arguments, as planned", argumentTable(values)),
    failure(event.error && asText(event.error)),
    event.status === "done" && section("Result", value(event.result)),
  ];
}

function branch(node) {
  return node.task ? task(node.task) : h("p.muted", "A branch, which runs beside the others.");
}

function step({ kind, event }) {
  if (kind === "response") return [failure(event.error), value(event.result ?? event.content)];
  const data = kind !== "plan" && event.result !== null;
  return [text(event.content, "pre.prose"), data && section("Data", value(event.result))];
}

const failure = (error) => error && text(error, "p.problem");
