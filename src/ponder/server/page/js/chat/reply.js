// The answer of a running turn, as far as it has been written.

import { fill, h } from "../dom.js";
import { markdown } from "../parts/markdown.js";
import { follow } from "../run/stream.js";

const NONE = { key: null, text: "" };
const DUTY = 4; // rendering takes at most a fifth of the time, however long the text grows

export function liveReply({ redraw, refresh, signal }) {
  const element = h(".said.writing", { "data-role": "assistant" });
  const dots = [h("i"), h("i"), h("i")];
  const working = h(".working", { role: "status", "aria-label": "Working" }, dots);
  let [following, draft, shown] = [null, NONE, null];
  let [notBefore, timer] = [0, null];

  function hear(name, data) {
    if (name === "text_delta") {
      if (!data.final) return;
      draft = { key: data.key, text: (draft.key === data.key ? draft.text : "") + data.text };
    } else if (name === "restart") {
      if (draft.key === data.key || draft.key === null) draft = NONE;
    } else if (name !== "reasoning_delta") refresh();
    redraw();
  }

  /** The draft stays until the stored turn, which has the answer, can take its place. */
  function take({ run_id, status, stop_reason: reason }) {
    element.ariaBusy = status === "running" || null;
    if (status !== "running") {
      following?.abort();
      following = null;
      if (reason !== "cancelled") draft = NONE; // what Stop cut short stays in sight
    } else if (!following) {
      [following, draft] = [new AbortController(), NONE];
      const either = AbortSignal.any([signal, following.signal]);
      // A new connection gives the reply from its start, which then replaces what is there.
      const connecting = () => (draft = { ...draft, key: null });
      follow(run_id, hear, either, { drafts: false, connecting }).catch(refresh);
    }
  }

  function draw() {
    if (!following && !draft.text.trim()) return null;
    const began = performance.now();
    if (draft.text === shown) return element;
    if (began < notBefore) {
      clearTimeout(timer);
      timer = setTimeout(redraw, notBefore - began);
      return element;
    }
    shown = draft.text;
    fill(element, shown.trim() ? markdown(shown) : working);
    notBefore = performance.now() + DUTY * (performance.now() - began);
    return element;
  }

  return { take, draw };
}
