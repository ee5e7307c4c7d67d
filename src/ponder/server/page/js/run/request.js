// What a model was sent for one call. It is fetched when it is looked at.

import { get, runPath, sleep } from "../api.js";
import { fill, h } from "../dom.js";
import { plural } from "../format.js";
import { asText, spell } from "../json.js";
import { loading, problem } from "../parts/notices.js";
import { disclosure, facts, inParts, text } from "../parts/values.js";

const LATEST_MESSAGES = 8;
const MESSAGES_AT_ONCE = 50;
const GLANCE_MILLISECONDS = 120;

export function request({ run_id, id }) {
  const element = h(".request", loading());
  sleep(GLANCE_MILLISECONDS).then(async () => {
    if (!element.isConnected) return; // the selection only passed over it
    try {
      fill(element, contents(await get(`${runPath(run_id)}/events/${id}/request`)));
    } catch (error) {
      fill(element, problem(error.message));
    }
  });
  return element;
}

export function message({ role, tool, content, reasoning, calls, images }) {
  return h(
    ".message",
    { "data-role": role },
    h("h4", role, tool && h("code", tool)),
    reasoning && text(reasoning, "pre.prose.muted"),
    content && text(content, "pre.prose"),
    calls.map((call) => text(`${call.name}(${asText(call.arguments)})`)),
    images.length > 0 && h("p.muted", plural(images.length, "image")),
  );
}

function contents(sent) {
  const { messages, tools, schema } = sent;
  const earlier = messages.slice(0, -LATEST_MESSAGES);
  return [
    facts([
      ["Mode", sent.mode],
      ["Tool choice", tools.length > 0 && sent.tool_choice],
      ["Temperature", sent.temperature?.toString()],
      ["Stop at", sent.stop.length > 0 && spell(sent.stop, 0)],
    ]),
    earlier.length > 0 && disclosure(plural(earlier.length, "earlier message"), () => all(earlier)),
    messages.slice(-LATEST_MESSAGES).map(message),
    tools.length > 0 && disclosure(plural(tools.length, "tool"), () => text(spell(tools))),
    schema && disclosure("Schema of the reply", () => text(spell(schema))),
    disclosure("The whole request as JSON", () => text(spell(sent))),
  ];
}

function all(messages) {
  const list = h(".request");
  const add = (from, to) => list.append(...messages.slice(from, to).map(message));
  return [list, inParts(messages.length, MESSAGES_AT_ONCE, "messages", add)];
}
