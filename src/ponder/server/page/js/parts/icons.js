// Line drawings on a grid of 16.

import { svg } from "../dom.js";

const RING = "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2";
const PATHS = {
  agent: "M3 5.5h10v7.5H3zM8 5.5v-3M6 8.5v1.5M10 8.5v1.5",
  answer: "M2.5 3h11v8H7l-3 2.5V11H2.5z",
  attach: "M13 7.5l-5 5a3.2 3.2 0 0 1-4.5-4.5l5-5a2.1 2.1 0 0 1 3 3l-5 5a1 1 0 0 1-1.5-1.5L9.5 5",
  back: "M10 3L5 8l5 5",
  branch: "M2 8h4l3-4h5M6 8l3 4h5",
  check: "M3 8.5l3.5 3.5L13 4.5",
  chevron: "M6 4l4 4-4 4",
  close: "M4 4l8 8M12 4l-8 8",
  copy: "M5.5 5.5h8v8h-8zM10.5 5.5v-3h-8v8h3",
  down: "M8 3v10M4 9l4 4 4-4",
  download: "M8 2.5v8M4.5 7.5L8 11l3.5-3.5M3 13.5h10",
  file: "M4 2h5l3 3v9H4zM9 2v3h3",
  inbox: "M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 1.5h3l1-1.5H14",
  model: "M8 2l1.6 4.4L14 8l-4.4 1.6L8 14l-1.6-4.4L2 8l4.4-1.6z",
  pause: `${RING}M6.5 6v4M9.5 6v4`,
  person: "M8 2.5a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5M3 13.5c0-4.5 10-4.5 10 0",
  plan: "M6.5 4h7M6.5 8h7M6.5 12h7M2.5 4h1M2.5 8h1M2.5 12h1",
  plus: "M8 3v10M3 8h10",
  reflection: "M1.5 8c3-6 10-6 13 0-3 6-10 6-13 0M8 7a1 1 0 1 0 0 2 1 1 0 0 0 0-2",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9M10.3 10.3L14 14",
  send: "M8 13V3M4 7l4-4 4 4",
  stop: "M4.5 4.5h7v7h-7z",
  thought: "M6 11.5V10a4.2 4.2 0 1 1 4 0v1.5zM6.5 14h3",
  tool: "M3 4l4 4-4 4M9 12h4",
  trace: "M2.5 4h6M5 8h7M8 12h5.5",
  undo: "M5.5 3L2.5 6l3 3M2.5 6h7a3.5 3.5 0 0 1 0 7H6",
  warning: "M8 2.5l6 11H2zM8 7v2.5M8 11.5v.1",
};

export function icon(name) {
  const path = svg("path", { d: PATHS[name] });
  return svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, path);
}
