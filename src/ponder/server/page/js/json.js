// JSON that keeps every digit. JavaScript alone reads 9007199254740993 as …992, and 2.0 as 2.

export const supported = "rawJSON" in JSON;

/** A number that would not be written back as it was read. */
class Exact {
  constructor(digits) {
    this.digits = digits;
  }
  valueOf() {
    return Number(this.digits);
  }
  toString() {
    return this.digits;
  }
  toJSON() {
    return JSON.rawJSON(this.digits);
  }
}

export function parse(text) {
  return JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && String(value) !== source ? new Exact(source) : value,
  );
}

export const isNumber = (value) => typeof value === "number" || value instanceof Exact;

export const isObject = (value) =>
  value !== null && typeof value === "object" && !Array.isArray(value) && !isNumber(value);

// Characters that are invisible, or reorder their neighbours. Tabs and line feeds are not.
const UNSEEN = /[^\P{C}\n\t]|[\u2028\u2029]/gu;

export const hidesSomething = (text) => text.search(UNSEEN) >= 0;

/** JSON for a person to read or edit, in which every character can be seen. */
export function spell(value, indent = 2) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const json = JSON.stringify(value ?? null, null, indent);
  return json.replace(UNSEEN, (found) => found.split("").map(escape).join(""));
}

export const asText = (value) => (typeof value === "string" ? value : spell(value, 0));
