// The tool calls of a turn, a line each. The last query's rows are shown at once.

import { arrange, h, slot } from "../dom.js";
import { oneLine } from "../format.js";
import { icon } from "../parts/icons.js";
import { runLink } from "../parts/links.js";
import { argumentTable, isQueryResult, text, value } from "../parts/values.js";
import { callSummary, CALL_STATES, stateNote } from "../run/calls.js";

const IN_SIGHT = 6;

export function callList() {
  const [element, lines] = [h(".calls"), new Map()];
  const earlier = h("a.plain", "Earlier calls are in the trace");

  function draw(calls, turn) {
    const table = turn.items.findLast((item) => isQueryResult(item.result));
    const notable = (call) => call === table || ["unknown", "forked"].includes(call.state);
    const shown = calls.filter((call, at) => at >= calls.length - IN_SIGHT || notable(call));
    for (const call of shown) {
      if (!lines.has(call.key)) lines.set(call.key, line());
      lines.get(call.key).draw(call, call === table);
    }
    earlier.href = runLink(turn.run_id, calls[0].key);
    const elements = shown.map((call) => lines.get(call.key).element);
    arrange(element, shown.length < calls.length ? [earlier, ...elements] : elements);
    return element;
  }

  return { draw };
}

function line() {
  const [summary, body] = [h("summary", { onclick: () => (touched = true) }), h(".body")];
  const element = h("details.call", { ontoggle: drawBody }, summary, body);
  const [showSummary, showBody] = [slot(summary), slot(body)];
  let [call, touched] = [null, false];

  function drawBody() {
    if (element.open) showBody(call.state, () => contents(call));
  }

  function draw(now, isTable) {
    call = now;
    element.dataset.state = call.state;
    if (!touched) element.open = isTable || ["unknown", "forked"].includes(call.state);
    showSummary(call.state, () => [
      icon("tool"),
      h("strong", call.tool),
      h("span.clip", oneLine(callSummary(call.arguments, call.result))),
      CALL_STATES[call.state] && h("span.state", CALL_STATES[call.state]),
      icon("chevron"),
    ]);
    drawBody();
  }

  return { element, draw };
}

function contents({ state, arguments: values, result, error }) {
  if (isQueryResult(result)) return [stateNote(state), value({ ...result, sql: null })];
  return [
    stateNote(state),
    argumentTable(values),
    error && state !== "unknown" && text(error, "p.problem"),
    result && value(result),
  ];
}
