// A form made from a JSON Schema.
//
// A field has an `element`, says whether it was `changed`, and can be `read`. Reading gives
// undefined for an optional field that is empty, and throws for one that makes no sense.

import { fill, h } from "../dom.js";
import { capital, words } from "../format.js";
import { asText, hidesSomething, isNumber, isObject, parse, spell } from "../json.js";
import { valueField } from "../parts/forms.js";
import { icon } from "../parts/icons.js";
import { readNumber } from "./numbers.js";

const DEEPEST = 4;

let made = 0;

/** The fields of a call's arguments. `changes` gives only those that were edited. */
export function argumentFields(schema, values) {
  const fields = members(schema ?? {}, values, 0);
  const changes = () => fields.filter(([, each]) => each.changed()).map(edit);
  // An edit replaces an argument and can't remove it, so one that is emptied gets its default.
  const edit = ([name, each]) => [name, each.read(schema?.properties?.[name]?.default ?? null)];
  return { element: fields.map(([, each]) => each.element), changes };
}

/** The fields of a question that is a form, filled in with their defaults. */
export function formFields(schema) {
  const usual = Object.entries(schema.properties).filter(([, each]) => "default" in each);
  const values = Object.fromEntries(usual.map(([name, each]) => [name, each.default]));
  const fields = members(schema, values, 0);
  return { element: fields.map(([, each]) => each.element), read: () => readAll(fields) };
}

export function schemaField(name, schema, initial, { required = true, depth = 0 } = {}) {
  const kinds = schema.anyOf ?? schema.oneOf ?? [schema.type ?? []].flat().map(asKind(schema));
  const given = kinds.filter((kind) => kind.type !== "null");
  const nullable = given.length < kinds.length;
  const label = schema.title ?? capital(words(name));
  const about = { ...given[0], ...schema, label, depth, optional: nullable || !required };
  if (given.length && given.every((kind) => "const" in kind)) {
    about.enum = given.map((kind) => kind.const);
    about.enumNames = given.map((kind) => kind.title);
  } else if (given.length > 1) delete about.enum;
  const make = maker(about, given, initial ?? undefined);
  if (!make) return asJson(about, initial);
  const field = make(about, initial ?? undefined);
  const read = (otherwise) => {
    if (!field.changed() && (initial !== undefined || !required)) return initial;
    return field.read() ?? (nullable ? null : otherwise);
  };
  return { ...field, read };
}

const asKind = (schema) => (type) => ({ ...schema, type });

/** The control that can hold both the schema's values and the one that is there, if any can. */
function maker(about, kinds, value) {
  const types = kinds.map((kind) => kind.type).join(" ") || typeOf(value);
  const fits = (test) => value === undefined || test(value);
  const isText = (each) => typeof each === "string" && !hidesSomething(each);
  const isAmount = (each) => /^-?\d+(\.\d+)?(e[+-]?\d+)?$/i.test(asText(each));
  if (about.depth > DEEPEST) return null;
  if (about.enum) return choice;
  switch (types) {
    case "boolean":
      return (about, value) => choice({ ...about, enum: [true, false] }, value);
    case "integer":
    case "number":
      return (about, value) => number({ ...about, type: types }, value);
    case "number string": // a decimal, which travels as text
      return fits(isAmount) && ((about, value) => number({ ...about, exact: true }, value));
    case "string":
      return fits(isText) && prose;
    case "object":
      return about.properties && (value ? isObject(value) : !about.optional) && group;
    case "array":
      return isObject(about.items) && !about.prefixItems && fits(Array.isArray) && list;
  }
}

const typeOf = (value) => (isNumber(value) ? "number" : typeof value);

function members({ properties = {}, required = [] }, values, depth) {
  const names = new Set([...Object.keys(properties), ...Object.keys(values)]);
  return [...names].map((name) => {
    const own = (object) => (Object.hasOwn(object, name) ? object[name] : undefined);
    const options = { required: required.includes(name) || !own(properties), depth };
    return [name, schemaField(name, own(properties) ?? {}, own(values), options)];
  });
}

function asJson({ label, description, optional }, initial) {
  const field = valueField(label, initial);
  if (description) field.element.append(h("small", description));
  const isEmpty = () => optional && field.isEmpty();
  return { ...field, read: (otherwise) => (isEmpty() ? otherwise : field.read()) };
}

/** One input, with its label. `convert` turns what was typed into a value, or throws. */
function single(about, input, written, convert) {
  const id = `field-${++made}`;
  const hint = about.description && h("small", { id: `${id}-hint` }, about.description);
  Object.assign(input, { id, value: written, oninput: () => (input.ariaInvalid = null) });
  if (hint) input.setAttribute("aria-describedby", hint.id);
  if (about.default != null) input.placeholder = asText(about.default);
  const [shown, label] = [input.value, h("label", { for: id }, about.label)];
  const read = () => {
    try {
      if (input.value.trim()) return convert(input.value);
      if (!about.optional) throw new Error("can't be empty.");
    } catch (error) {
      Object.assign(input, { ariaInvalid: "true" }).focus();
      throw new Error(`${about.label} ${error.message}`);
    }
  };
  const element = h(".field", h("span", label, about.optional && h("small", " optional")), input);
  if (hint) element.append(hint);
  return { element, read, changed: () => input.value !== shown };
}

function prose(about, value = "") {
  const isDate = about.format === "date" && /^(\d{4}-\d\d-\d\d)?$/.test(value);
  const input = isDate ? h("input", { type: "date" }) : h("textarea", { rows: 1 });
  return single(about, input, value, (typed) => {
    const [{ minLength: least, maxLength: most }, { length }] = [about, [...typed]];
    if (length < least) throw new Error(`needs at least ${least} characters.`);
    if (length > most) throw new Error(`can have ${most} characters at most.`);
    return typed;
  });
}

function number(about, value) {
  const input = h("input", { inputmode: "decimal", autocomplete: "off" });
  const convert = (typed) => (about.exact ? String : parse)(readNumber(typed, about));
  return single(about, input, value === undefined ? "" : asText(value), convert);
}

function choice(about, value) {
  const plain = (each) => (each === true ? "Yes" : each === false ? "No" : asText(each));
  const name = (each) => about.enumNames?.[about.enum.indexOf(each)] ?? plain(each);
  const options = about.enum.map((each) => h("option", { value: spell(each) }, name(each)));
  const usual = about.default != null && `As usual: ${name(about.default)}`;
  const blank = (about.optional || value === undefined) && h("option", { value: "" }, usual);
  return single(about, h("select", blank, options), value === undefined ? "" : spell(value), parse);
}

function group(about, value = {}) {
  const fields = members(about, value, about.depth + 1);
  return {
    element: framed(about, fields.map(([, each]) => each.element)),
    changed: () => fields.some(([, each]) => each.changed()),
    read: () => readAll(fields),
  };
}

function readAll(fields) {
  const entries = fields.map(([name, each]) => [name, each.read()]);
  return Object.fromEntries(entries.filter(([, each]) => each !== undefined));
}

function list(about, values = []) {
  const [rows, body] = [[], h(".stack")];
  let [added, resized] = [0, false];
  const add = (value) => {
    const name = `${about.label} ${++added}`;
    const field = schemaField(name, about.items, value, { depth: about.depth + 1 });
    const onclick = () => {
      rows.splice(rows.indexOf(field), 1);
      resized = true;
      element.remove();
    };
    const remove = { type: "button", "aria-label": `Remove ${name}`, onclick };
    const element = h(".entry", field.element, h("button.quiet", remove, icon("close")));
    rows.push(field);
    return element;
  };
  const onclick = () => {
    resized = true;
    body.appendChild(add()).querySelector("input, textarea, select")?.focus();
  };
  const more = h("button.link", { type: "button", onclick }, `Add to ${about.label}`);
  return {
    element: framed(about, fill(body, values.map(add)), more),
    changed: () => resized || rows.some((each) => each.changed()),
    read: () => rows.map((each) => each.read()),
  };
}

function framed({ label, description }, ...contents) {
  return h("fieldset.group", h("legend", label), description && h("small", description), contents);
}
