// Drives the real JavaScript clients for the Python tests: one JSON command a line, one reply each.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";
import {
  AbstractChat,
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses,
} from "ai";

const clients = new Map();

// A fetch that goes to the client's present server, and can lose the connection in mid-reply.
function fetcher(link) {
  return async (path, init) => {
    const response = await fetch(link.url + path, init);
    const { dropAfter } = link;
    link.dropAfter = null;
    if (!dropAfter) return response;
    const reader = response.body.getReader();
    let seen = "";
    const body = new ReadableStream({
      async pull(controller) {
        if (seen.includes(dropAfter)) {
          await reader.cancel();
          await link.shown(dropAfter);
          return controller.error(new TypeError("network error"));
        }
        const { value, done } = await reader.read();
        if (done) return controller.close();
        seen += Buffer.from(value).toString();
        controller.enqueue(value);
      },
    });
    return new Response(body, response);
  };
}

async function until(condition) {
  while (!condition()) await new Promise((resolve) => setTimeout(resolve, 5));
}

class Chat extends AbstractChat {}

function vercel(link, { path, headers, thread, messages = [] }) {
  const state = {
    status: "ready",
    messages,
    pushMessage: (message) => state.messages.push(structuredClone(message)),
    popMessage: () => state.messages.pop(),
    replaceMessage: (at, message) => (state.messages[at] = structuredClone(message)),
    snapshot: (thing) => structuredClone(thing),
  };
  const transport = new DefaultChatTransport({ api: path, headers, fetch: fetcher(link) });
  const chat = new Chat({ id: thread, transport, state });
  return {
    messages: () => chat.messages,
    send: (message) => chat.sendMessage(message ?? undefined),
    regenerate: (options) => chat.regenerate(options ?? undefined),
    resume: () => chat.resumeStream(),
    async approve(response) {
      await chat.addToolApprovalResponse(response);
      if (lastAssistantMessageIsCompleteWithApprovalResponses(chat)) await chat.sendMessage();
    },
    report: () => ({ error: chat.error?.message ?? null }),
  };
}

function agUi(link, { path, headers, thread, messages = [] }) {
  const options = { url: path, headers, threadId: thread, initialMessages: messages };
  const agent = new HttpAgent({ ...options, fetch: fetcher(link) });
  let last = {};
  return {
    messages: () => agent.messages,
    set: (messages) => agent.setMessages(messages),
    async run({ add = [], ...parameters }) {
      agent.addMessages(add);
      last = { events: [], error: null, pending: [] };
      const subscriber = {
        onEvent: ({ event }) => void last.events.push(event),
        onRunErrorEvent: ({ event }) => void (last.error = event.message),
        onRunFinishedEvent: (end) => void (last.pending = end.pendingToolCallIds ?? []),
      };
      await agent.runAgent(parameters, subscriber).catch((error) => (last.error = error.message));
    },
    report: () => ({ ...last, interrupts: agent.pendingInterrupts }),
  };
}

const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {};
// The AG-UI client cancels a reader that has failed, and does not catch the rejection.
process.on("unhandledRejection", (error) => {
  if (error.message !== "network error") throw error;
});

for await (const line of createInterface({ input: process.stdin })) {
  const { id, open, url, dropAfter, method, argument } = JSON.parse(line);
  if (!clients.has(id)) {
    const link = { shown: (text) => until(() => JSON.stringify(client.messages()).includes(text)) };
    const client = { vercel, "ag-ui": agUi }[open.protocol](link, open);
    clients.set(id, { link, client });
  }
  const { link, client } = clients.get(id);
  Object.assign(link, { url, dropAfter });
  await client[method](argument);
  const reply = { messages: client.messages(), warnings: warnings.splice(0), ...client.report() };
  process.stdout.write(JSON.stringify(reply) + "\n");
}
