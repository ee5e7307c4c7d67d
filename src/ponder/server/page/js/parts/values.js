// Showing what a tool or a model produced: as a table if it has rows, and else as text.

import { fill, h } from "../dom.js";
import { count, plural } from "../format.js";
import { asText, hidesSomething, isNumber, isObject, spell } from "../json.js";

const CHARACTERS_AT_ONCE = 20_000;
const ROWS_AT_ONCE = 100;
const CELL_CHARACTERS = 2_000;

export function value(data) {
  if (typeof data === "string") return text(data, "pre.prose");
  if (isQueryResult(data)) return queryResult(data);
  if (!isRecords(data)) return text(spell(data));
  return table(Object.keys(data[0]), data.map(Object.values));
}

/** Long text is laid out a part at a time, since megabytes at once would freeze the page. */
export function text(content, selector = "pre.code") {
  const block = h(selector);
  const add = (from, to) => block.append(content.slice(from, to));
  return [block, inParts(content.length, CHARACTERS_AT_ONCE, "characters", add)];
}

/** A list of [name, value] pairs. Those with no value are left out. */
export function facts(pairs) {
  const known = pairs.filter(([, content]) => content);
  return h("dl.facts", known.map(([name, content]) => h("div", h("dt", name), h("dd", content))));
}

/**
 * A call's arguments. Text with a part that can't be seen is in quotes, with escapes.
 * `note(name)` gives what to show beside one.
 */
export function argumentTable(values, note = () => null) {
  const bare = (data) =>
    typeof data === "string" && data && data === data.trim() && !hidesSomething(data);
  const row = ([name, data]) =>
    h("div", h("dt", name), h("dd", text(bare(data) ? data : spell(data), "pre"), note(name)));
  return h("dl.arguments", Object.entries(values ?? {}).map(row));
}

export const section = (title, ...contents) => h("section.part", h("h3", title), contents);

/** A folded part, which is rendered when it is first opened. */
export function disclosure(title, render) {
  const body = h("div");
  const element = h("details", h("summary", title), body);
  element.addEventListener("toggle", () => fill(body, render()), { once: true });
  return element;
}

/** Calls `add(from, to)` for the first part, and returns a button that asks for the next. */
export function inParts(total, size, noun, add) {
  let shown = 0;
  const more = () => {
    add(shown, (shown = Math.min(total, shown + size)));
    button.hidden = shown === total;
    fill(button, `Show more (${count(shown)} of ${count(total)} ${noun})`);
  };
  const button = h("button.link", { type: "button", onclick: more });
  more();
  return button.hidden ? null : button;
}

export function isQueryResult(data) {
  const lists = [data?.columns, data?.rows];
  return lists.every(Array.isArray) && data.rows.every(Array.isArray);
}

function isRecords(data) {
  if (!(Array.isArray(data) && data.length > 1 && data.every(isObject))) return false;
  return new Set(data.map((row) => JSON.stringify(Object.keys(row)))).size === 1;
}

function queryResult({ sql, columns, rows, truncated, total, notes, ...rest }) {
  const cut = total ? ` of ${count(total)}` : ", and the query had more";
  return [
    sql && text(asText(sql)),
    table(columns, rows),
    h("p.muted", plural(rows.length, "row"), truncated && cut),
    [notes ?? []].flat().map((note) => h("p.muted", asText(note))),
    Object.keys(rest).length > 0 && text(spell(rest)),
  ];
}

export function table(columns, rows) {
  // A decimal travels as text.
  const figure = (cell) => cell === null || isNumber(cell) || /^-?\d+\.\d+$/.test(asText(cell));
  const sample = rows.slice(0, ROWS_AT_ONCE);
  const aligned = columns.map((_, at) => (sample.every((row) => figure(row[at])) ? ".figure" : ""));
  const head = columns.map((name, at) => h(`th${aligned[at]}`, { scope: "col" }, asText(name)));
  const line = (row) => h("tr", row.map((cell, at) => h(`td${aligned[at] ?? ""}`, show(cell))));
  const body = h("tbody");
  const add = (from, to) => body.append(...rows.slice(from, to).map(line));
  return [
    h(".table", { tabindex: 0 }, h("table", h("thead", h("tr", head)), body)),
    inParts(rows.length, ROWS_AT_ONCE, "rows", add),
  ];
}

function show(cell) {
  if (cell === null) return h("span.null", "NULL");
  const content = asText(cell);
  return content.length > CELL_CHARACTERS ? text(content, "div") : content;
}
