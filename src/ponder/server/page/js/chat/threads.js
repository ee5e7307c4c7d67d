// The list of threads, the latest first, and the search in them.

import { get, getPages, poll, sleep } from "../api.js";
import { arrange, fill, h, slot } from "../dom.js";
import { icon } from "../parts/icons.js";
import { chatLink } from "../parts/links.js";
import { loading, problem, when } from "../parts/notices.js";

const [PAGE, SEARCHED_AT_ONCE] = [30, 200];
const TYPING_MILLISECONDS = 200;
const STATES = { paused: "Waiting", running: "Working", error: "Failed" };

export function threadList(site, signal) {
  const [list, state] = [h("ol", { "aria-label": "Chats" }), h(".state", loading())];
  const more = h("button.plain", { hidden: true, onclick: () => watch(pages + 1) }, "Show more");
  const search = h("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search chats",
    "data-key": "/",
    oninput: () => watch(1),
  });
  let [rows, pages, current] = [new Map(), 1, null];
  let [watching, refresh] = [new AbortController(), () => {}];

  function show(threads, hasMore, note) {
    const before = rows;
    rows = new Map(threads.map((each) => [chatLink(each), each]));
    for (const [href, thread] of rows) {
      rows.set(href, before.get(href) ?? row(href)).get(href).draw(thread, site);
    }
    arrange(list, [...rows.values()].map((each) => each.element));
    fill(state, note && h("p.muted", { role: "status" }, note));
    more.hidden = !hasMore;
    mark(current);
  }

  async function browse(signal) {
    const { items, more } = await getPages("threads", "threads", { limit: PAGE }, pages, signal);
    show(items, more, !items.length && "No chats yet");
  }

  /** The server reads some threads at a time, so this goes on until it has enough. */
  async function find(text, signal) {
    const found = [];
    await sleep(TYPING_MILLISECONDS);
    for (let before; before !== null && found.length < pages * PAGE; ) {
      const reply = await get("threads", { search: text, limit: SEARCHED_AT_ONCE, before }, signal);
      found.push(...reply.threads);
      before = reply.next;
      const goesOn = before !== null && found.length < pages * PAGE;
      const note = goesOn ? "Searching…" : !found.length && "No chat matches";
      show(found, before !== null && !goesOn, note);
    }
  }

  function watch(wanted) {
    watching.abort();
    [watching, pages] = [new AbortController(), wanted];
    const [either, text] = [AbortSignal.any([signal, watching.signal]), search.value.trim()];
    const failed = (error) => either.aborted || fill(state, problem(error.message));
    if (text) find(text, either).catch(failed);
    else refresh = poll(() => browse(either), (error) => error.status && failed(error), either);
  }

  function mark(href) {
    current = href;
    for (const [own, { link }] of rows) link.ariaCurrent = own === href ? "page" : null;
  }

  watch(1);
  const element = h(
    "aside.threads",
    h(
      "header",
      h("label.search", icon("search"), search),
      !site.viewer && h("a.button", { href: "#/new" }, icon("plus"), "New chat"),
    ),
    h(".scroll", list, state, more),
  );
  return { element, mark, refresh: () => refresh() };
}

function row(href) {
  const link = h("a", { href, "data-item": true });
  const show = slot(link);
  const draw = ({ thread, user, agent, title, status, updated, match }, site) =>
    show([title, status, updated, match], () => [
      h("span.name.clip", title || thread),
      match && h("span.match.muted", match),
      h(
        "span.about.muted",
        STATES[status] && h("span.badge", { "data-status": status }, STATES[status]),
        user !== site.user && user && h("span.clip", user),
        (site.agents.length > 1 || !site.serves(agent)) && h("span.clip", agent),
        when(updated),
      ),
    ]);
  return { element: h("li", link), link, draw };
}
