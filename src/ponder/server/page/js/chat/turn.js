// One turn of a conversation: the message, the work, its pauses, and the answer.

import { post, runPath } from "../api.js";
import { h, slot } from "../dom.js";
import { words } from "../format.js";
import { copyButton } from "../parts/copy.js";
import { form } from "../parts/forms.js";
import { icon } from "../parts/icons.js";
import { runLink } from "../parts/links.js";
import { when } from "../parts/notices.js";
import { pauseCard } from "../pauses/card.js";
import { askToUndo, undoLabel, undoTitle, writeList } from "../run/undo.js";
import { callList } from "./calls.js";
import { artifacts, message } from "./message.js";
import { liveReply } from "./reply.js";

/** `take` gives it the turn as it now stands, and `parts` gives its elements with their times. */
export function turnView(context) {
  const { site, acted } = context;
  const made = new Map(); // an item is rendered once, so that selection and typing last
  const once = (key, make) => made.get(key) ?? made.set(key, make()).get(key);
  const reply = liveReply(context);
  const foot = h(".foot");
  const showFoot = slot(foot);
  const view = { turn: null, take, parts };

  function take(turn) {
    view.turn = turn;
    reply.take(turn);
  }

  function render(group, question) {
    const [{ turn }, [item]] = [view, group];
    if (item.type === "message") return once(item.key, () => message(item, turn));
    if (item.type === "artifacts") return once(item.key, () => artifacts(item, turn));
    if (item.type === "call") return once(item.key, () => callList()).draw(group, turn);
    const { pause, answer, answered } = item;
    if (pause.staff && !site.operator) return !answer && once(item.key, () => withStaff(pause));
    const asks = !(question?.id === pause.id && site.serves(turn.agent));
    const options = { site, agent: turn.agent, answered: acted, asks };
    const card = once(`${item.key} ${asks || Boolean(answer)}`, () => pauseCard(pause, options));
    if (answer) card.settle(answer, answered);
    return card.element;
  }

  function parts(question) {
    const { turn } = view;
    const part = (group) => ({ element: render(group, question), time: group[0].time });
    showFoot(turn.version, () => ending(turn, context));
    return [
      ...groups(turn.items).map(part),
      { element: reply.draw(), time: turn.updated },
      { element: foot, time: turn.items.at(-1)?.time },
    ].filter(({ element }) => element);
  }

  return view;
}

/** The items, with calls that follow each other together. */
function groups(items) {
  const found = [];
  for (const item of items) {
    if (item.type === "call" && found.at(-1)?.[0].type === "call") found.at(-1).push(item);
    else found.push([item]);
  }
  return found;
}

function withStaff({ kind, prompt }) {
  const what = kind === "wait" ? "This goes on later." : prompt;
  return h("p.held", { role: "status" }, icon("pause"), `${what} You can keep writing.`);
}

function ending(turn, { site, acted }) {
  const answer = turn.items.findLast((item) => item.key.startsWith("end"));
  const resume = () => post(`${runPath(turn.run_id)}/resume`).finally(acted);
  const again = turn.status === "error" ? "Try again" : "Continue";
  const undo = undoLabel(turn, site);
  const onclick = () => askToUndo(turn, site, acted);
  return [
    turn.undoes && h(".card.undoing", h("h2", undoTitle(turn)), writeList(turn.writes)),
    (turn.status === "error" || (turn.status === "stopped" && !turn.undoes)) &&
      h(
        ".mishap",
        { "data-status": turn.status },
        h("p", h("strong", why(turn, site)), turn.error && ` ${turn.error}`),
        turn.resumable && form("form", resume, h("button", again)),
      ),
    h(
      ".actions",
      answer && copyButton(answer.text, "Copy the answer"),
      site.operator && h("a.plain", { href: runLink(turn.run_id) }, icon("trace"), "Trace"),
      turn.fork_of && h("a.plain", { href: runLink(turn.fork_of) }, icon("branch"), "A fork"),
      undo && h("button.plain", { onclick }, icon("undo"), undo),
      turn.restarted_as && h("span.muted", "Restarted below"),
      answer && answer.agent !== turn.agent && h("span.muted", answer.agent),
      answer && when(answer.time),
    ),
  ];
}

function why({ status, stop_reason: reason }, site) {
  if (reason === "cancelled") return "Stopped.";
  const title = status === "error" ? "Failed" : "Stopped early";
  return site.operator && reason ? `${title}: ${words(reason)}.` : `${title}.`;
}
