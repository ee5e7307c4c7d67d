// Where the arguments of a call that waits for approval came from.

import { h } from "../dom.js";
import { runLink } from "../parts/links.js";
import { caution } from "../parts/notices.js";

const MOST_FOR_ONE = 4;

/** What to show beside one argument. A list or an object has a source for each of its parts. */
export function sourcesOf({ sources = [] }, name) {
  const isPart = ({ argument }) => [".", "["].some((mark) => argument.startsWith(name + mark));
  const own = sources.filter((each) => !each.untrusted && (each.argument === name || isPart(each)));
  const line = (each) => h("small.source", isPart(each) && `${each.argument}: `, brief(each));
  const others = own.length - MOST_FOR_ONE;
  return [own.slice(0, MOST_FOR_ONE).map(line), others > 0 && h("small.source", `${others} more`)];
}

/** A warning for each value that only a stranger's text has, with that text. */
export function warnings({ sources = [] }) {
  const warning = (each) =>
    caution(h("code", each.argument), " is ", described(each), ".", each.quote && quoted(each));
  return sources.filter((each) => each.untrusted).map(warning);
}

/** Without the arguments of the call that it came from, which the link leads to. */
function brief(source) {
  const description = source.description.replace(/\(.*\)(?= at step \d)/s, "");
  return described({ ...source, description });
}

function described({ description, run_id: run, key }) {
  return run && key ? h("a", { href: runLink(run, key) }, description) : description;
}

function quoted({ quote, value }) {
  const at = quote.indexOf(value);
  if (at < 0) return h("q", quote);
  return h("q", quote.slice(0, at), h("mark", value), quote.slice(at + value.length));
}
