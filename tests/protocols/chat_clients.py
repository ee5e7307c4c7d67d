"""Each protocol's real client, as a person in a chat window uses it."""

import json
import uuid
from base64 import b64encode

import openai
from ag_ui.core import Event
from protocols.chat_desk import LOOPBACK
from pydantic import TypeAdapter

_EVENT = TypeAdapter(Event)


def data_url(content, media_type):
    return f"data:{media_type};base64,{b64encode(content).decode()}"


class OpenAIChat:
    def __init__(self, desk, user="ada", agent="desk", **options):
        self._desk, self._user, self._options = desk, user, {"model": agent, **options}
        self.messages, self.error, self.calls, self.wire = [], None, [], ""

    def client(self):
        http = openai.DefaultHttpxClient(**LOOPBACK)
        url = f"{self._desk.url}/v1"
        return openai.OpenAI(base_url=url, api_key=self._user, max_retries=0, http_client=http)

    def say(self, text, file=None, drop_after=None):
        content = text
        if file:
            attached = {"filename": file[0], "file_data": data_url(*file[1:])}
            content = [{"type": "text", "text": text}, {"type": "file", "file": attached}]
        self.messages.append({"role": "user", "content": content})
        return self._ask(drop_after)

    def retry(self):
        del self.messages[self._asked()[-1] + 1 :]
        return self._ask(headers={"x-stainless-retry-count": "1"})

    def regenerate(self):
        del self.messages[self._asked()[-1] + 1 :]
        return self._ask()

    def edit(self, number, text):
        del self.messages[self._asked()[number] :]
        return self.say(text)

    def texts(self):
        return [m["content"] for m in self.messages if m["role"] == "assistant"]

    def _asked(self):
        return [at for at, message in enumerate(self.messages) if message["role"] == "user"]

    def _ask(self, drop_after=None, headers=None):
        text, self.error = "", None
        request = {"messages": self.messages, "stream": True, "extra_headers": headers}
        try:
            with self.client() as api, api.chat.completions.create(**request, **self._options) as s:
                for chunk in s:
                    self.wire += chunk.model_dump_json()
                    delta = chunk.choices[0].delta
                    text += delta.content or ""
                    if shown := getattr(delta, "reasoning_content", None):
                        self.calls.append(shown.partition("(")[0])
                    if drop_after and drop_after in text:
                        break
        except openai.APIError as error:
            self.error = error.message
            self.wire += self.error
        self.messages += [{"role": "assistant", "content": text}] if text else []
        return text


class _NodeChat:
    protocol: str

    def __init__(self, desk, node, user="ada", agent=None, thread="main", messages=()):
        self._desk, self._node, self._id = desk, node, uuid.uuid4().hex
        self._open = {
            "protocol": self.protocol,
            "path": f"/{self.protocol}" + (f"?agent={agent}" if agent else ""),
            "headers": {"Authorization": f"Bearer {user}"},
            "thread": thread,
            "messages": [*messages],
        }
        self.messages, self.wire = [*messages], ""

    def do(self, method, argument=None, drop_after=None):
        """Returns the text that has come since the last user message."""
        command = {"id": self._id, "open": self._open, "url": self._desk.url, "method": method}
        self.last = self._node(command | {"argument": argument, "dropAfter": drop_after})
        assert not self.last["warnings"]
        self.messages, self.error = self.last["messages"], self.last["error"]
        self.wire += json.dumps(self.last)
        since = self.messages[max(self._asked(), default=-1) + 1 :]
        return "\n\n".join(self._texts(since))

    def texts(self):
        return self._texts(self.messages)

    def _asked(self):
        return [at for at, message in enumerate(self.messages) if message["role"] == "user"]


class VercelChat(_NodeChat):
    protocol = "vercel"

    def say(self, text, file=None, drop_after=None):
        named = file and {"filename": file[0], "mediaType": file[2], "url": data_url(*file[1:])}
        files = [{"type": "file", **named}] if file else []
        return self.do("send", {"text": text, "files": files}, drop_after)

    def retry(self):
        return self.do("send")

    def regenerate(self):
        return self.do("regenerate")

    def edit(self, number, text):
        message = self.messages[self._asked()[number]]
        return self.do("send", {"text": text, "messageId": message["id"]})

    def approve(self, approved=True, drop_after=None):
        asked = next(part for part in self.tools() if part["state"] == "approval-requested")
        return self.do("approve", {"id": asked["approval"]["id"], "approved": approved}, drop_after)

    def to_approve(self):
        asked = (part for part in self.tools() if part["state"] == "approval-requested")
        return [(part["type"].removeprefix("tool-"), part["input"]) for part in asked]

    def tools(self):
        return [part for m in self.messages for part in m["parts"] if "toolCallId" in part]

    @property
    def calls(self):
        return [part["type"].removeprefix("tool-") for part in self.tools()]

    def _texts(self, messages):
        parts = (part for m in messages if m["role"] == "assistant" for part in m["parts"])
        return [part["text"] for part in parts if part["type"] == "text"]


class AgUiChat(_NodeChat):
    protocol = "ag-ui"

    def run(self, drop_after=None, **parameters):
        self._resume = parameters.get("resume")
        text = self.do("run", parameters, drop_after)
        for event in self.last["events"]:
            assert not _EVENT.validate_python(event).model_extra
        return text

    def say(self, text, file=None, drop_after=None, id_=None, **parameters):
        content = text
        if file:
            source = {"type": "data", "value": b64encode(file[1]).decode(), "mimeType": file[2]}
            attached = {"type": "document", "source": source, "metadata": {"filename": file[0]}}
            content = [{"type": "text", "text": text}, attached]
        message = {"id": id_ or uuid.uuid4().hex, "role": "user", "content": content}
        return self.run(drop_after, add=[message], **parameters)

    def retry(self):
        return self.run(**{"resume": self._resume} if self._resume else {})

    def regenerate(self):
        self.do("set", self.messages[: self._asked()[-1] + 1])
        return self.run()

    def edit(self, number, text):
        *earlier, message = self.messages[: self._asked()[number] + 1]
        cancelled = self.resume("cancelled")
        self.do("set", earlier)
        return self.say(text, id_=message["id"], **{"resume": cancelled} if cancelled else {})

    def resume(self, status, **payload):
        return [
            {"interruptId": i["id"], "status": status} | payload for i in self.last["interrupts"]
        ]

    def approve(self, approved=True, drop_after=None):
        return self.run(drop_after, resume=self.resume("resolved", payload={"approved": approved}))

    def to_approve(self):
        calls = {call["id"]: call["function"] for call in self.tools()}
        asked = (calls[each["toolCallId"]] for each in self.last["interrupts"])
        return [(call["name"], json.loads(call["arguments"])) for call in asked]

    def tools(self):
        return [call for message in self.messages for call in message.get("toolCalls", ())]

    def results(self):
        return [message["content"] for message in self.messages if message["role"] == "tool"]

    @property
    def calls(self):
        return [call["function"]["name"] for call in self.tools()]

    def _texts(self, messages):
        return [m["content"] for m in messages if m["role"] == "assistant" and m.get("content")]
