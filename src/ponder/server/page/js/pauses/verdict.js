// How a pause was answered, in words. The same answer means different things for different kinds.

import { argumentList } from "../format.js";
import { asText } from "../json.js";

const WORDS = {
  approval: { approve: "Approved", reject: "Rejected", respond: "Given a result" },
  review: { approve: "Approved", reject: "Rejected", respond: "Replaced" },
  question: { respond: "Answered", reject: "Declined" },
  wait: { approve: "Wait ended", reject: "Wait cancelled" },
  unknown_outcome: { respond: "Confirmed", retry: "Run again", reject: "Left unknown" },
};
const STILL_UNKNOWN = "It may have taken effect.";

/** A `title` that says how and by whom, and any `detail`: edits, a reason or a value. */
export function verdict({ kind }, { answer, by, arguments: edits, reason, value }) {
  const details = [
    kind === "unknown_outcome" && answer === "reject" && STILL_UNKNOWN,
    edits && Object.keys(edits).length > 0 && `with ${argumentList(edits)}`,
    answer === "respond" && value !== null && asText(value),
    reason,
  ];
  const title = (WORDS[kind]?.[answer] ?? "Closed") + (by ? ` by ${by}` : "");
  return { title, detail: details.filter(Boolean).join(" ") };
}
