// How a tool call stands, in words, for the timeline and the chat.

import { h } from "../dom.js";
import { argumentList, plural } from "../format.js";
import { caution } from "../parts/notices.js";
import { isQueryResult } from "../parts/values.js";

export const CALL_STATES = {
  waiting: "waiting",
  failed: "failed",
  rejected: "rejected",
  stopped: "stopped",
  given: "given by a person",
  forked: "made up",
  rehearsed: "not made",
  carried: "made before",
  withheld: "ran, result withheld",
  unknown: "outcome unknown",
};

const WARNINGS = {
  unknown: "It was started and gave no result. It may have run.",
  forked: "The tool did not run. This result was made up in a fork.",
};
const NOTES = {
  given: "A person gave this result, not the tool.",
  withheld: "The tool ran. A review or a hook kept its result from the model.",
  rehearsed: "This is a dry run, so the call was not made.",
  carried: "The call was made before the run was restarted, and was not made again.",
};

export function stateNote(state) {
  return WARNINGS[state] ? caution(WARNINGS[state]) : NOTES[state] && h("p.muted", NOTES[state]);
}

export function callSummary(values, result) {
  const [only, ...others] = Object.values(values);
  const given = typeof only === "string" && !others.length ? only : argumentList(values);
  return isQueryResult(result) ? `${plural(result.rows.length, "row")} · ${given}` : given;
}
