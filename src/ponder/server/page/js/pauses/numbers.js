// Reading a number that a person typed. It never guesses, since the number may be money.

const BOUNDS = [
  ["minimum", "at least", (number, bound) => number >= bound],
  ["exclusiveMinimum", "more than", (number, bound) => number > bound],
  ["maximum", "at most", (number, bound) => number <= bound],
  ["exclusiveMaximum", "less than", (number, bound) => number < bound],
];

/** The digits, as JSON writes them. An error's message goes after the name of the field. */
export function readNumber(typed, schema) {
  const whole = schema.type === "integer";
  const [, sign, units, decimals = ""] = typed.trim().match(/^([+-]?)(\d*)(\.\d+)?$/) ?? [];
  if (!(units || decimals)) throw new Error(advice(typed.trim(), whole));
  if (whole && decimals) throw new Error("must be a whole number.");
  const digits = `${sign.replace("+", "")}${BigInt(units)}${decimals}`;
  for (const [name, wording, holds] of BOUNDS) {
    if (name in schema && !holds(+digits, +schema[name])) {
      throw new Error(`must be ${wording} ${+schema[name]}.`);
    }
  }
  return digits;
}

function advice(typed, whole) {
  if (!whole && /^-?\d+,\d\d?$/.test(typed)) {
    return `needs a point in place of the comma: ${typed.replace(",", ".")}`;
  }
  if (whole) return "must be a whole number in digits alone, such as 1250.";
  return "must be a number in digits, with a point before any decimals, such as 1250.50.";
}
