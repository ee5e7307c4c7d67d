// What a node of the trace is called, and how it stands.

import { oneLine, words } from "../format.js";
import { asText } from "../json.js";
import { verdict } from "../pauses/verdict.js";
import { CALL_STATES, callSummary } from "./calls.js";

const STEPS = {
  thought: ["thought", "Thought"],
  plan: ["plan", "Plan"],
  reflection: ["reflection", "Reflection"],
  response: ["answer", "Answer"],
};

/** The name of its `icon`, a `title`, and one line of `summary`. */
export function label(node) {
  const [icon, title, summary] = describe(node);
  return { icon, title, summary: oneLine(summary ?? "") };
}

/** A status, for a node that is unfinished or went wrong. */
export function standing(node, run) {
  const unfinished = { running: "running", paused: "paused" }[run.status] ?? "stopped";
  if (node.kind === "task") {
    return node.begun && node.event.status === "pending" ? unfinished : asText(node.event.status);
  }
  const state = node.kind === "tool" && run.calls[node.event.key];
  if (state && (node.result || run.status !== "running")) return CALL_STATES[state];
  if (isOpen(node)) return unfinished;
  if (node.finish && node.finish.status !== "ok") return node.finish.status;
  return node.result?.error || node.event.problem || node.event.error ? "error" : null;
}

export const isOpen = (node) => node.open || (node.kind === "branch" && node.children.some(isOpen));

function describe(node) {
  const { event } = node;
  switch (node.kind) {
    case "agent":
      return ["agent", event.agent, event.task];
    case "branch":
      return ["branch", `${node.task ? "Step" : "Branch"} ${node.name}`, description(node.task)];
    case "task":
      return ["plan", `Step ${event.id}`, description(node)];
    case "model":
      return ["model", stage(node) ?? "model", node.draft ? tail(node.draft) : reply(node)];
    case "tool":
      return ["tool", event.tool, outcome(node)];
    case "provider_call":
      return ["search", "Provider's tools", event.content];
    case "pause": {
      const { title, detail } = verdict(event.pause, event.answer);
      return ["person", title, detail || (event.pause.tool ?? event.pause.prompt)];
    }
    case "message":
      return ["answer", "Message", event.text];
    case "attempt": {
      const title = event.status === "error" ? "Attempt failed" : "Attempt stopped";
      return ["warning", title, event.error ?? words(event.stop_reason ?? "")];
    }
    default:
      if (event.error === "cancelled") return ["answer", "Cut short", event.content];
      return [...(STEPS[node.kind] ?? ["thought", node.kind]), event.content];
  }
}

const description = (task) => asText(task?.event.description ?? "");

/** A stage that a whole sub-agent is in says nothing about one of its calls. */
const stage = ({ event, parent }) => (event.stage === parent.event.stage ? null : event.stage);

const tail = (draft) => (draft.text_delta || draft.reasoning_delta).slice(-300);

function reply({ event: { message, problem }, step }) {
  const calls = message.calls.map((call) => call.name).join(", ");
  return problem ?? step?.content ?? (calls ? `Calls ${calls}` : message.content);
}

function outcome({ event, result }) {
  if (result?.error) return result.error;
  return callSummary((result ?? event).arguments, result?.result);
}
