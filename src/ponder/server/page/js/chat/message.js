// A message of the conversation. A person's is plain text, and the agent's is Markdown.

import { runPath } from "../api.js";
import { h } from "../dom.js";
import { moment } from "../format.js";
import { citations } from "../parts/citations.js";
import { file } from "../parts/files.js";
import { markdown } from "../parts/markdown.js";
import { text, value } from "../parts/values.js";
import { markFigures } from "./figures.js";

export function message(item, { run_id: id }) {
  const attached = files(item.attachments, `${runPath(id)}/attachments`);
  if (item.role === "user") {
    const bubble = h(".bubble", { title: moment(item.time) }, text(item.text, "p.prose"));
    return h(".said", { "data-role": "user" }, attached, item.text && bubble);
  }
  const content = item.data === null ? markdown(item.text) : h(".part", value(item.data));
  const answer = [markFigures(content, item.figures, id), citations(item.pages, item.passages)];
  return h(".said", { "data-role": "assistant" }, answer, attached);
}

/** The charts and other files that a turn's tools made. */
export const artifacts = (item, turn) => files(item.files, `${runPath(turn.run_id)}/artifacts`);

function files(listed, path) {
  const element = (each) => file(each, `${path}/${each.number}`);
  return listed.length > 0 && h(".files", listed.map(element));
}
