// Forms that send something to the server.

import { fill, h } from "../dom.js";
import { hidesSomething, parse, spell } from "../json.js";
import { problem } from "./notices.js";

/** A form that is sent once at a time. If `send` throws, it says why and keeps what was typed. */
export function form(selector, send, ...contents) {
  const report = h(".report");
  const onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    fill(report);
    try {
      await send();
    } catch (error) {
      fill(report, problem(error.message)).scrollIntoView({ block: "nearest" });
    } finally {
      element.ariaBusy = null;
    }
  };
  const element = h(selector, { onsubmit }, contents, report);
  return element;
}

/** A field for any value. Text is edited as it is, and the rest as JSON. */
export function valueField(name, initial = "", { required = false } = {}) {
  const isText = typeof initial === "string" && !hidesSomething(initial);
  const written = isText ? initial : spell(initial);
  const input = h("textarea", { "aria-label": name, rows: 1, spellcheck: "false", required });
  const asJson = h("input", { type: "checkbox", "aria-label": `JSON for ${name}` });
  input.value = written;
  asJson.checked = !isText;
  return {
    name,
    element: h(".field.value", h("span", name), h("label.check", asJson, "JSON"), input),
    isEmpty: () => !input.value.trim(),
    changed: () => input.value !== written || asJson.checked === isText,
    read() {
      try {
        return asJson.checked ? parse(input.value) : input.value;
      } catch {
        throw new Error(`${name} is not valid JSON. Check its quotes, commas and brackets.`);
      }
    },
  };
}
