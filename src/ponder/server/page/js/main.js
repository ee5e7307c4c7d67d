// The entry point: it signs in, then shows the view that the address names.

import { connection, get, poll } from "./api.js";
import { chatsView } from "./chat/view.js";
import { fill } from "./dom.js";
import { supported } from "./json.js";
import { listenForKeys, showKeys } from "./keys.js";
import { notice } from "./parts/notices.js";
import { inboxView } from "./pauses/inbox.js";
import { watchTally } from "./pauses/tally.js";
import { runView } from "./run/view.js";
import { runsView } from "./runs/view.js";
import { Site } from "./site.js";
import { restoreTheme, switchTheme } from "./theme.js";
import { takeTokenFromAddress, tokenView } from "./token.js";

/** The views that only an operator has, each with the link that it belongs under. */
const DESK = {
  inbox: [inboxView, "#/inbox"],
  runs: [runsView, "#/runs"],
  run: [runView, "#/runs"],
};

const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
let session = new AbortController();
let site = null;

/** Ask the server what it serves, for as long as it takes to get an answer. */
function connect() {
  const { signal } = (session = new AbortController());
  const greeting = new AbortController();
  const greet = async () => {
    site = new Site(await get("info"));
    greeting.abort();
    open(signal);
  };
  const failed = (error) => fill(main, notice("warning", "Ponder can't be reached", error.message));
  poll(greet, failed, AbortSignal.any([signal, greeting.signal]));
}

function open(signal) {
  fill(byId("who"), [site.viewer && "Read-only", site.user].filter(Boolean).join(" · "));
  byId("views").hidden = !site.operator;
  const recount = site.operator ? watchTally(byId("waiting"), signal) : () => {};
  const route = router(recount, signal);
  addEventListener("hashchange", route, { signal });
  route();
}

function router(recount, signedIn) {
  let [view, chatting, chats] = [];
  const until = (controller) => AbortSignal.any([signedIn, controller.signal]);
  return () => {
    view?.abort();
    view = new AbortController();
    const [path, query] = location.hash.split("?");
    const name = path.split("/")[1];
    const context = { site, recount, signal: until(view), query: new URLSearchParams(query) };
    const [render, under] = site.operator && Object.hasOwn(DESK, name) ? DESK[name] : [];
    for (const link of byId("views").children) {
      link.ariaCurrent = link.hash === (under ?? "#/chats") ? "page" : null;
    }
    if (render) {
      chatting?.abort();
      return fill(main, render(context)).focus();
    }
    if (!chats?.element.isConnected) {
      chatting = new AbortController();
      chats = chatsView(site, until(chatting));
      fill(main, chats.element).focus();
    }
    chats.open(name, context);
  };
}

function askForToken() {
  if (session.signal.aborted) return;
  session.abort();
  byId("views").hidden = true;
  fill(byId("who"));
  fill(main, tokenView(connect)).querySelector("input").focus();
}

restoreTheme();
takeTokenFromAddress();
listenForKeys();
byId("theme").addEventListener("click", switchTheme);
byId("help").addEventListener("click", () => showKeys(site?.operator));
connection.addEventListener("refused", askForToken);
connection.addEventListener("lost", () => (byId("offline").hidden = false));
connection.addEventListener("found", () => (byId("offline").hidden = true));
if (supported) connect();
else fill(main, notice("warning", "This browser is too old", "It can't read numbers exactly."));
