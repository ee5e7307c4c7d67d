// How many pauses wait for an operator, in the navigation and the tab's title.

import { get, poll } from "../api.js";
import { fill } from "../dom.js";

/** Returns a function that counts again at once. */
export function watchTally(element, signal) {
  const load = async () => {
    const { pauses, next } = await get("pauses", {}, signal);
    const tally = pauses.length ? `${pauses.length}${next ? "+" : ""}` : "";
    fill(element, tally).hidden = !tally;
    document.title = tally ? `(${tally}) Ponder` : "Ponder";
  };
  return poll(load, () => {}, signal, { always: true });
}
