// Files that a run has. They are fetched by script, since a link or an <img> can't send the token.

import { request } from "../api.js";
import { fill, h } from "../dom.js";
import { size } from "../format.js";
import { icon } from "./icons.js";
import { problem } from "./notices.js";

// An <img> runs no script and loads nothing, even from an SVG file.
const PICTURES = /^image\/(png|jpeg|gif|webp|svg\+xml)$/;
const RELEASE_MILLISECONDS = 60_000;

/** A file to download from `path`, which is also shown if it is a picture. */
export function file({ name, media_type: type, size: bytes }, path) {
  const report = h(".report");
  const complain = (error) => fill(report, problem(error.message));
  const load = async () => (await request(path, {})).blob();
  const onclick = () => load().then((blob) => save(blob, name), complain);
  const button = h(
    "button.file",
    { type: "button", "aria-label": `Download ${name}`, disabled: !bytes, onclick },
    [icon("download"), h("span.clip", name), h("span.muted", size(bytes))],
  );
  const picture = bytes > 0 && PICTURES.test(type) && h("img", { alt: name });
  const show = async (blob) => (picture.src = await dataUrl(new Blob([blob], { type })));
  if (picture) load().then(show, complain);
  return h("figure.attached", picture, button, report);
}

export function dataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${blob.name ?? "The file"} can't be read.`));
    reader.readAsDataURL(blob);
  });
}

/** It has no type of its own, so that the browser can't open it as a page of this site. */
function save(blob, name) {
  const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), RELEASE_MILLISECONDS);
}
