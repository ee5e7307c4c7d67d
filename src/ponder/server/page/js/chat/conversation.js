// One thread, live. Its turns come from the store, and only the reply being written is streamed.

import { getPages, poll } from "../api.js";
import { arrange, everyFrame, fill, h, slot } from "../dom.js";
import { icon } from "../parts/icons.js";
import { runsLink } from "../parts/links.js";
import { loading, notice, problem } from "../parts/notices.js";
import { isForm } from "../pauses/choices.js";
import { composer } from "./composer.js";
import { turnView } from "./turn.js";

const TURNS_AT_ONCE = 20;
const NEAR_END_PIXELS = 40;

/** `changed` is called when something has happened that the other views show too. */
export function conversation(site, place, changed, signal) {
  const [header, report, footer] = [h("header"), h(".report"), h("footer")];
  const [showHeader, showFooter] = [slot(header), slot(footer)];
  const log = h(".log", { role: "log", "aria-label": "Conversation" }, loading());
  const earlier = h("button.plain", { hidden: true, onclick: showEarlier }, "Show earlier");
  const sheet = h(".sheet", earlier, log, report);
  const scroller = h(".scroll", { tabindex: -1, onscroll }, sheet);
  const down = { "aria-label": "Go to the end", hidden: true, onclick: toEnd };
  const jump = h("button.round.jump", down, icon("down"));
  const box = composer(site, place, () => {
    toEnd();
    acted();
  });
  const redraw = everyFrame(draw);
  const context = { site, redraw, acted, refresh: () => refresh(), signal };
  let [views, pages, follows, scrolled] = [new Map(), 1, true, 0];

  function acted() {
    refresh();
    changed();
  }

  async function load() {
    const known = [...views.values()].slice(-200).map(({ turn }) => turn.version);
    const query = { ...place, limit: TURNS_AT_ONCE, known: known.join() };
    const { items, more } = await getPages("turns", "turns", query, pages, signal);
    const before = views;
    views = new Map();
    for (const turn of items.reverse()) {
      const view = before.get(turn.run_id) ?? turnView(context);
      if (view.turn && turn.items && turn.status !== view.turn.status) changed();
      if (turn.items) view.take(turn);
      views.set(turn.run_id, view);
    }
    earlier.hidden = !more;
    fill(report);
    draw();
  }

  function draw() {
    if (signal.aborted) return;
    const turns = [...views.values()].map((view) => view.turn);
    const [first, last] = [turns[0], turns.at(-1)];
    const agent = last?.agent ?? site.agents[0]?.name;
    const question = soleQuestion(last);
    const parts = [...views.values()].flatMap((view, at) =>
      view.parts(question).map((part) => ({ ...part, after: follower(turns, at, part) })),
    );
    // What a turn that waited goes on to say comes after the turns that began meanwhile.
    parts.sort((a, b) => a.after - b.after);
    const empty = !last && notice("answer", "Nothing here yet", "This thread has no messages.");
    arrange(log, empty ? [empty] : parts.map((part) => part.element));
    const title = (earlier.hidden && first?.task) || place.thread;
    showHeader([title, agent], () => heading(site, place, title, agent));
    drawFooter(agent);
    box.update({ agent, turns, question });
    if (follows) toEnd();
  }

  function drawFooter(agent) {
    const why = "This server lacks the agent of this thread, so it can't take a message.";
    showFooter(site.serves(agent), () => (site.serves(agent) ? box.element : h("p.muted", why)));
  }

  function toEnd() {
    [follows, jump.hidden] = [true, true];
    scroller.scrollTop = scroller.scrollHeight;
    scrolled = scroller.scrollTop;
  }

  function onscroll() {
    const { scrollTop, scrollHeight, clientHeight } = scroller;
    const atEnd = scrollHeight - scrollTop - clientHeight < NEAR_END_PIXELS;
    follows = atEnd || (follows && scrollTop >= scrolled);
    [scrolled, jump.hidden] = [scrollTop, follows];
  }

  function showEarlier() {
    [pages, follows] = [pages + 1, false];
    refresh();
  }

  // A picture that loads makes the sheet taller, and an open keyboard leaves it less room.
  sheet.addEventListener("load", () => follows && toEnd(), { capture: true });
  new ResizeObserver(() => follows && toEnd()).observe(scroller);
  const failed = (error) => error.status && fill(report, problem(error.message));
  const refresh = poll(load, failed, signal);
  showHeader([], () => heading(site, place, ""));
  drawFooter(site.agents[0]?.name);
  box.update({ turns: [] });
  return { element: h("section.chat", header, h(".history", scroller, jump), footer), box };
}

/** Where a part of the turn `at` belongs: in that turn, or just after a later one. */
function follower(turns, at, { time }) {
  if (!turns[at].items.some((item) => item.pause)) return at;
  const last = turns.findLastIndex((turn) => turn.created <= time);
  return last > at ? last + 0.5 : at;
}

/** If a question in words is all that the latest turn waits for, the next message answers it. */
function soleQuestion(turn) {
  const open = turn?.items.filter((item) => item.pause && !item.answer) ?? [];
  const { pause } = open.length === 1 ? open[0] : {};
  return pause?.kind === "question" && !isForm(pause) ? pause : null;
}

function heading(site, { thread, user }, title, agent) {
  return [
    h("a.back", { href: "#/chats", "aria-label": "All chats" }, icon("back")),
    h("h1.clip", title),
    user !== site.user && user && h("span.chip.clip", user),
    h("span.muted.clip", agent),
    site.operator && h("a.plain", { href: runsLink({ thread, user }) }, "All runs"),
  ];
}
