// The chats: the list of threads beside one of them. On a narrow screen, one or the other.

import { fill, h } from "../dom.js";
import { icon } from "../parts/icons.js";
import { chatLink } from "../parts/links.js";
import { notice } from "../parts/notices.js";
import { composer, hasKeyboard } from "./composer.js";
import { conversation } from "./conversation.js";
import { draftOf } from "./drafts.js";
import { threadList } from "./threads.js";

/** The list stays as it is, with its search and its scrolling, while `open` changes the thread. */
export function chatsView(site, signal) {
  const list = threadList(site, signal);
  const pane = h(".pane");
  const element = h(".chats", list.element, pane);

  function open(name, { query, recount, signal }) {
    const user = site.operator ? query.get("user") : site.user;
    const place = { thread: query.get("thread"), user };
    const changed = () => [list.refresh, recount].forEach((refresh) => refresh());
    const view = place.thread
      ? conversation(site, place, changed, signal)
      : newChat(site, changed, signal);
    element.dataset.shows = name === "chats" || (site.viewer && !place.thread) ? "list" : "chat";
    list.mark(place.thread && chatLink(place));
    fill(pane, view.element);
    if (view.box) takeDrops(view.element, view.box);
    if (hasKeyboard() && (!user || user === site.user)) view.box?.focus();
  }

  return { element, open };
}

function newChat(site, changed, signal) {
  if (site.viewer) {
    return { element: notice("answer", "Choose a chat", "This server only shows them.") };
  }
  const place = { thread: null, user: site.user };
  const box = composer(site, place, (begun) => {
    changed();
    if (signal.aborted) return;
    const [from, to] = [draftOf(site, place), draftOf(site, begun)];
    to.update({ text: from.text, files: from.files });
    from.update({ text: "", files: [] });
    location.hash = chatLink(begun);
  });
  const about = h("p.muted");
  const choose = (name) => {
    fill(about, site.agents.find((agent) => agent.name === name).description);
    box.update({ agent: name });
  };
  const onchange = ({ target }) => choose(target.value);
  const options = site.agents.map(({ name }) => h("option", { value: name }, name));
  choose(site.agents[0].name);
  const welcome = h(
    ".welcome",
    h("h1", "How can I help?"),
    about,
    box.element,
    options.length > 1 && h("label.inline", "Agent", h("select", { onchange }, options)),
  );
  const back = h("a.back", { href: "#/chats" }, icon("back"), "All chats");
  return { element: h("section.chat.fresh", h("header", back), welcome), box };
}

function takeDrops(element, box) {
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  element.addEventListener("dragover", (event) => hasFiles(event) && event.preventDefault());
  element.addEventListener("drop", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    box.attach(event.dataTransfer.files);
  });
}
