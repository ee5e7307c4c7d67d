// A run's events, gathered into a tree. An event's key says where it belongs: `#2/billing#3` is
// the third effect in the scope `billing`, which the effect `#2` began.

import { isObject } from "../json.js";
import { Clock } from "./clock.js";

const scopeOf = (key) => key.slice(0, Math.max(0, key.lastIndexOf("#")));

/** One row of the timeline. Its `kind` is a step's type, or one of those in labels.js. */
class Node {
  children = [];
  /** Counts changes, so that a view knows when to draw it again. */
  version = 0;
  tokens = 0;
  open = false;

  constructor(kind, event, parent) {
    Object.assign(this, { kind, event, parent, start: +event.time, end: +event.time });
    parent?.children.push(this);
  }

  *lineage() {
    for (let node = this; node; node = node.parent) yield node;
  }
}

export class Trace {
  root;
  clock = new Clock();
  /** From a scope to its plan: the `agent` that made it, and its `steps` by id. */
  plans = new Map();
  /** The model calls that are being written. */
  streaming = new Set();
  usage = { turns: 0, input_tokens: 0, output_tokens: 0 };
  /** The events that answered pauses, by the pauses' ids. */
  answers = new Map();
  #nodes = new Map();

  find(key) {
    return this.#nodes.get(key);
  }

  add(event) {
    const node = this.#place(event);
    const end = event.time + event.seconds;
    this.clock.reach(end);
    for (const each of node?.lineage() ?? []) each.end = Math.max(each.end, end);
    if (node) node.version++;
  }

  #place(event) {
    switch (event.event) {
      case "agent_started":
        return this.#started(event);
      case "agent_finished":
        return this.#finished(event);
      case "text_delta":
      case "reasoning_delta":
        return this.#delta(event);
      case "restart":
        return this.#withdraw(this.#nodes.get(event.key));
      case "model_call":
        return this.#modelCall(event);
      case "pause_answered":
        this.answers.set(event.pause.id, event);
        return this.#node("pause", event);
      case "message_received":
        return this.#node("message", event);
      case "step":
        return this.#step(event);
    }
  }

  #started(event) {
    if (event.key) return Object.assign(this.#node("agent", event), { open: true });
    this.streaming.forEach((node) => this.#withdraw(node));
    this.#closeAttempt();
    this.clock.start(event.time);
    this.root ??= new Node("agent", event);
    this.#nodes.set("", this.root);
    return Object.assign(this.root, { open: true, finish: null });
  }

  /** An attempt that failed or stopped keeps a row, and its answer is no longer the run's. */
  #closeAttempt() {
    const { finish, children } = this.root ?? {};
    if (!finish || finish.status === "paused") return;
    this.root.children = children.filter(({ kind, event }) => kind !== "response" || !event.final);
    const time = finish.time + finish.seconds;
    new Node("attempt", { ...finish, time }, this.root).finish = finish;
  }

  #finished(event) {
    if (!event.key) {
      this.streaming.forEach((node) => this.#withdraw(node));
      this.clock.stop(event.time, event.seconds);
    }
    return Object.assign(this.#node("agent", event), { open: false, finish: event });
  }

  #delta(event) {
    if (!event.key) return null; // the whole answer, which the step that follows shows
    const node = this.#node("model", event);
    if (node.event.event === "model_call") return null;
    node.draft ??= { text_delta: "", reasoning_delta: "" };
    node.draft[event.event] += event.text;
    this.streaming.add(node);
    return Object.assign(node, { open: true });
  }

  #withdraw(node) {
    if (!this.streaming.delete(node)) return;
    node.parent.children = node.parent.children.filter((child) => child !== node);
    this.#nodes.delete(node.event.key);
  }

  #modelCall(event) {
    const { usage } = event;
    const node = this.#node("model", event);
    this.streaming.delete(node);
    for (const [name, sum] of Object.entries(this.usage)) {
      this.usage[name] = sum === null || usage[name] === null ? null : sum + usage[name];
    }
    const tokens = (usage.input_tokens ?? NaN) + (usage.output_tokens ?? NaN);
    for (const each of node.lineage()) {
      each.tokens += tokens;
      each.start = Math.min(each.start, event.time);
    }
    return Object.assign(node, { event, open: false, draft: null });
  }

  #step(event) {
    const known = this.#nodes.get(event.key);
    if (event.type === "tool_call") {
      const node = this.#node("tool", event);
      const { task } = node.parent;
      if (task?.event.tool === event.tool) Object.assign(task, { call: node }).version++;
      return Object.assign(node, { step: event, open: true });
    }
    if (event.type === "tool_result") {
      const node = this.#node("tool", event);
      if (!node.children.length) node.start = +event.time; // it may have waited for approval
      return Object.assign(node, { result: event, open: false });
    }
    // What a provider did within a model call has that call's key, and a row of its own.
    if (event.type === "provider_call") return new Node(event.type, event, known.parent);
    if (known?.kind === "model") return Object.assign(known, { step: event }); // its thought
    if (known?.kind === "agent" && event.key) return Object.assign(known, { step: event });
    if (event.type === "plan" && this.#updatePlan(event)) return null;
    const node = new Node(event.type, event, this.#container(scopeOf(event.key), event));
    return Object.assign(node, { step: event });
  }

  /** True if the event only reports how one step of a plan ended. */
  #updatePlan({ key, agent, result }) {
    const isStep = (step) => isObject(step) && typeof step.id === "string";
    if (!(Array.isArray(result) && result.length && result.every(isStep))) return false;
    const plan = this.plans.get(scopeOf(key)) ?? { agent, steps: new Map() };
    const ended = result.every((step) => plan.steps.has(step.id) && step.status !== "pending");
    for (const step of result) {
      const entry = plan.steps.get(step.id) ?? { kind: "task", version: 0 };
      plan.steps.set(step.id, Object.assign(entry, { event: step, begun: false }));
      entry.version++;
    }
    this.plans.set(scopeOf(key), plan);
    return ended;
  }

  #node(kind, event) {
    if (!this.#nodes.has(event.key)) {
      const parent = this.#container(scopeOf(event.key), event);
      this.#nodes.set(event.key, new Node(kind, event, parent));
    }
    return this.#nodes.get(event.key);
  }

  /** The agent or tool that owns a scope. A scope with no owner is one of some branches. */
  #container(scope, event) {
    if (!scope) return this.root;
    const slash = scope.lastIndexOf("/");
    const effect = scope.slice(0, Math.max(0, slash));
    const known = this.#nodes.get(scope) ?? this.#nodes.get(effect);
    if (known) return known;
    const branch = new Node("branch", event, this.#container(scopeOf(effect), event));
    branch.name = new URLSearchParams(`name=${scope.slice(slash + 1)}`).get("name");
    branch.task = this.plans.get(scopeOf(effect))?.steps.get(branch.name);
    if (branch.task) branch.task.begun = true;
    this.#nodes.set(scope, branch);
    return branch;
  }
}
