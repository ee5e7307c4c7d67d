// The box in which a message is written. It sends to the thread that it was made for, always.

import { post, runPath } from "../api.js";
import { fill, h } from "../dom.js";
import { size } from "../format.js";
import { dataUrl } from "../parts/files.js";
import { form } from "../parts/forms.js";
import { icon } from "../parts/icons.js";
import { problem } from "../parts/notices.js";
import { signature } from "../pauses/signature.js";
import { draftOf, newId, stamp } from "./drafts.js";

const MOST_BYTES = 23e6; // in base64, that is nearly all that the server takes in one request
const LOST = "The server did not answer. Send it again: it will be taken only once.";

export const hasKeyboard = () => matchMedia("(hover: hover)").matches;

/** `sent` gets the thread that a message went to. Call `update` with how the thread stands. */
export function composer(site, place, sent) {
  const draft = draftOf(site, place);
  let [agent, question, running] = [];
  const input = h("textarea", {
    "aria-label": "Message",
    "data-key": "m",
    rows: 1,
    onkeydown,
    oninput: () => Object.assign(draft, { text: input.value }).save(),
    onpaste: ({ clipboardData: { files, types } }) => types.includes("text/plain") || attach(files),
  });
  const onchange = () => {
    attach(picker.files);
    picker.value = "";
  };
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange });
  const [chips, trouble, hint] = [h(".actions"), h(".report"), h("p.muted.queued")];
  const tool = (selector, label, picture, onclick) =>
    h(selector, { type: "button", "aria-label": label, title: label, onclick }, icon(picture));
  const stop = tool("button.round.stop", "Stop", "stop", cancel);
  const element = form(
    "form.card.composer",
    send,
    place.user && place.user !== site.user && h("p.as", `This is sent as ${place.user}.`),
    chips,
    h(
      ".line",
      [tool("button.quiet", "Attach files", "attach", () => picker.click()), picker, input, stop],
      h("button.round.primary", { "aria-label": "Send", title: "Send" }, icon("send")),
    ),
    hint,
    trouble,
  );

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || !hasKeyboard()) return;
    event.preventDefault();
    element.requestSubmit();
  }

  function attach(files) {
    const all = new Map([...draft.files, ...files].map((file) => [stamp(file), file]));
    const fits = [...all.values()].reduce((sum, file) => sum + file.size, 0) <= MOST_BYTES;
    fill(trouble, !fits && problem(`A message can have ${size(MOST_BYTES)} of files at most.`));
    if (fits) draft.update({ files: [...all.values()] });
  }

  /** The request for what is in the box. If that was tried before, it is the same request. */
  function attempt() {
    const [{ text, attempt: last }, files] = [draft, draft.files.map(stamp)];
    const same = last?.text.trim() === text.trim() && String(last.files) === String(files);
    if (same && (place.thread || last.agent === agent)) return Object.assign(last, { text });
    const thread = place.thread ?? last?.thread ?? `chat-${newId()}`;
    const answers = question && !files.length && { run: question.run_id, pause: question.id };
    return { text, files, thread, answers, agent, id: newId() };
  }

  async function send() {
    if (!draft.text.trim() && draft.files.length) throw new Error("Say what to do with the files.");
    if (!draft.text.trim()) return input.focus();
    const made = attempt();
    draft.update({ attempt: made });
    fill(trouble);
    try {
      await (made.answers ? answer(made) : start(made, draft.files));
    } catch (error) {
      if (made.arrived) return sent(place);
      // What was refused for what it says is not to be repeated.
      if (error.status === 422 || (made.answers && error.status === 409)) made.text = "";
      throw error.status === 0 ? new Error(LOST) : error;
    }
    draft.delivered(made);
    sent({ thread: made.thread, user: place.user });
  }

  async function start({ id, text, thread, agent }, files) {
    const encode = async (file) => {
      const data = (await dataUrl(file)).split(",").at(-1);
      return { name: file.name, media_type: file.type, data: file.size ? data : "" };
    };
    await post("runs", {
      run_id: id,
      task: text.trim(),
      attachments: await Promise.all(files.map(encode)),
      ...{ agent, thread, user: place.user },
      ...{ on_busy: "queue", on_pending: "keep" },
    });
  }

  function answer({ text, answers: { run, pause } }) {
    const given = { answer: "respond", value: text.trim(), by: signature(site) };
    return post(`${runPath(run)}/resume`, { answers: { [pause]: given } });
  }

  async function cancel() {
    stop.disabled = true;
    fill(trouble);
    await post(`${runPath(running.run_id)}/cancel`, { by: signature(site) }).then(
      () => sent(place),
      (error) => fill(trouble, problem(error.message)),
    );
    stop.disabled = false;
  }

  function chip(file) {
    const remove = () => draft.update({ files: draft.files.filter((each) => each !== file) });
    const about = [icon("file"), h("span.clip", file.name), h("span.muted", size(file.size))];
    return h("span.file", about, tool("button.quiet", `Remove ${file.name}`, "close", remove));
  }

  /** `turns` are the thread's, and `question` is a pause that the next message answers. */
  function update(state) {
    ({ agent, question } = state);
    running = state.turns?.findLast((turn) => turn.status === "running");
    const last = draft.attempt;
    // A message whose reply was lost can turn out to have arrived.
    if (last && state.turns?.some((turn) => turn.run_id.startsWith(last.id))) {
      draft.delivered(Object.assign(last, { arrived: true }));
      element.querySelectorAll(".report").forEach((report) => fill(report));
    }
    const prompt = agent && site.agents.length > 1 ? `Message ${agent}` : "Write a message";
    input.placeholder = question ? "Answer the question" : prompt;
    stop.hidden = !running;
    fill(hint, running && "It will be sent when this turn ends.");
  }

  draft.onchange = () => {
    if (input.value !== draft.text) input.value = draft.text;
    fill(chips, draft.files.map(chip));
  };
  draft.onchange();
  return { element, update, attach, focus: () => input.focus() };
}
