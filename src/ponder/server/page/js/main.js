// The entry point: it signs in, then shows the view that the address names.

import { connection, get, poll } from "./api.js";
import { fill } from "./dom.js";
import { supported } from "./json.js";
import { listenForKeys, showKeys } from "./keys.js";
import { notice } from "./parts/notices.js";
import { inboxView } from "./pauses/inbox.js";
import { watchPauses } from "./pauses/waiting.js";
import { runView } from "./run/view.js";
import { runsView } from "./runs/view.js";
import { restoreTheme, switchTheme } from "./theme.js";
import { takeTokenFromAddress, tokenView } from "./token.js";

const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
let session = new AbortController();
let view = new AbortController();

/** Ask the server what it serves, for as long as it takes to get an answer. */
function connect() {
  const { signal } = (session = new AbortController());
  const greeting = new AbortController();
  const greet = async () => {
    const info = await get("info");
    greeting.abort();
    open(info, signal);
  };
  const failed = (error) => fill(main, notice("warning", "Ponder can't be reached", error.message));
  poll(greet, failed, AbortSignal.any([signal, greeting.signal]));
}

function open(info, signal) {
  fill(byId("serving"), info.viewer ? "Read-only" : `${info.agent.name} · ${info.agent.engine}`);
  byId("new").hidden = info.viewer;
  const waiting = watchPauses(signal);
  waiting.subscribe(showTally, signal);
  const show = () => route({ info, waiting }, signal);
  addEventListener("hashchange", show, { signal });
  show();
}

function route(shared, signedIn) {
  view.abort();
  view = new AbortController();
  const [path, query] = location.hash.split("?");
  const name = path.split("/")[1];
  const signal = AbortSignal.any([signedIn, view.signal]);
  const context = { ...shared, signal, query: new URLSearchParams(query) };
  const views = { inbox: inboxView, run: runView };
  const render = Object.hasOwn(views, name) ? views[name] : runsView;
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = (link.hash === "#/inbox") === (name === "inbox") ? "page" : null;
  }
  fill(main, render(context));
  ((name === "new" && main.querySelector("textarea")) || main).focus();
}

function showTally({ pauses, more }) {
  const tally = pauses?.length ? `${pauses.length}${more ? "+" : ""}` : "";
  fill(byId("waiting"), tally).hidden = !tally;
  document.title = tally ? `(${tally}) Ponder` : "Ponder";
}

function askForToken() {
  if (session.signal.aborted) return;
  session.abort();
  fill(main, tokenView(connect)).querySelector("input").focus();
}

restoreTheme();
takeTokenFromAddress();
listenForKeys();
byId("theme").addEventListener("click", switchTheme);
byId("help").addEventListener("click", showKeys);
byId("new").addEventListener("click", () => main.querySelector(".composer textarea")?.focus());
connection.addEventListener("refused", askForToken);
connection.addEventListener("lost", () => (byId("offline").hidden = false));
connection.addEventListener("found", () => (byId("offline").hidden = true));
if (supported) connect();
else fill(main, notice("warning", "This browser is too old", "It can't read numbers exactly."));
