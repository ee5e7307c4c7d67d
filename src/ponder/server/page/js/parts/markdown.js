// A model's Markdown as elements. HTML in it stays text, and an image becomes a link, since
// loading one would let planted text send data to another site.

import DOMPurify from "../../vendor/dompurify.js";
import markdownIt from "../../vendor/markdown-it.js";
import { h } from "../dom.js";
import { copyButton } from "./copy.js";
import { text } from "./values.js";

const LONGEST = 200_000; // characters; more would freeze the page
const LINKS = /^(https?|mailto):/i;
const ALLOWED = {
  ALLOWED_TAGS: [
    ...["p", "br", "hr", "h1", "h2", "h3", "h4", "h5", "h6", "blockquote", "pre", "code", "a"],
    ...["em", "strong", "s", "ul", "ol", "li", "table", "thead", "tbody", "tr", "th", "td"],
  ],
  ALLOWED_ATTR: ["href", "start", "align"],
  ALLOW_DATA_ATTR: false,
  RETURN_DOM_FRAGMENT: true,
};

const parser = markdownIt({ html: false, linkify: true, breaks: true });
const { escapeHtml } = parser.utils;
parser.linkify.set({ fuzzyLink: false }); // or a file such as report.py would be a link
parser.renderer.rules.image = (tokens, at) => {
  const [source, about] = [tokens[at].attrGet("src"), tokens[at].content];
  return `<a href="${escapeHtml(source)}">${escapeHtml(about ? `Image: ${about}` : "Image")}</a>`;
};
// The content security policy bars the style attribute, in which a column's alignment comes.
parser.renderer.rules.th_open = parser.renderer.rules.td_open = (tokens, at) => {
  const side = tokens[at].attrGet("style")?.split(":")[1];
  return `<${tokens[at].tag}${side ? ` align="${side}"` : ""}>`;
};

export function markdown(source) {
  if (source.length > LONGEST) return h("div", text(source, "pre.prose"));
  const element = h(".markdown", DOMPurify.sanitize(parser.render(source), ALLOWED));
  for (const link of element.querySelectorAll("a")) {
    if (!LINKS.test(link.getAttribute("href"))) link.replaceWith(...link.childNodes);
    else Object.assign(link, { target: "_blank", rel: "noopener noreferrer", title: link.href });
  }
  for (const table of element.querySelectorAll("table")) wrap(table, h(".table", { tabindex: 0 }));
  for (const code of element.querySelectorAll("pre")) {
    wrap(code, h(".listing", copyButton(code.textContent.replace(/\n$/, ""), "Copy the code")));
  }
  return element;
}

function wrap(element, wrapper) {
  element.replaceWith(wrapper);
  wrapper.prepend(element);
}
