// What a reply says that it rests on: web pages, and passages of documents.

import { h } from "../dom.js";
import { disclosure, text } from "./values.js";

export function citations(pages, passages = []) {
  const items = [...passages.map(passage), ...pages.map(page)].map((each) => h("li", each));
  return items.length > 0 && h("ul.citations", { "aria-label": "Sources" }, items);
}

const passage = ({ number, source, text: content }) =>
  disclosure(`[${number}] ${source}`, () => text(content, "pre.prose"));

/** A page chooses its own title, so its host stands beside that. */
function page({ url, title }) {
  const address = URL.parse(url);
  if (!/^https?:$/.test(address?.protocol)) return h("span.clip", title || url);
  const outward = { href: address.href, title: url, target: "_blank", rel: "noopener noreferrer" };
  return [h("a.clip", outward, title || url), title && h("span.muted.clip", address.host)];
}
