"""A client and a strict provider with only the codecs between them, for tests that need no socket."""

import json
from itertools import permutations, product

from anthropic.types import Message, RawMessageStreamEvent
from hypothesis import settings
from openai.types import responses
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import TypeAdapter

from gateway.conversation.wire import Dialect
from gateway.dialects import codec_for
from gateway.dialects.quirks import Quirks
from gateway.dialects.sse import FrameReader
from gateway.dialects.translation import Memo, Translation, adapt
from tests.support.provider import Answer, Received
from tests.support.provider.chat import Chat
from tests.support.provider.dialect import sse
from tests.support.provider.messages import Messages
from tests.support.provider.prompt import Usage
from tests.support.provider.responses import Responses

DIALECTS = ("chat", "messages", "responses")
PAIRS = list(product(DIALECTS, repeat=2))
CROSSINGS = list(permutations(DIALECTS, 2))
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=20)
ESTIMATE = 77
USAGE = Usage(input=1000, output=30, cache_read=600, cache_write=0)
PICTURE = "data:image/png;base64,iVBORw0KGgo="
SCHEMA = {
    "type": "object",
    "properties": {"path": {"type": "string"}},
    "required": ["path"],
    "additionalProperties": False,
}

_RULES = {"chat": Chat, "messages": Messages, "responses": Responses}
_REPLIES = {"chat": ChatCompletion, "messages": Message, "responses": responses.Response}
_EVENTS = {
    "chat": TypeAdapter(ChatCompletionChunk),
    "messages": TypeAdapter(RawMessageStreamEvent),
    "responses": TypeAdapter(responses.ResponseStreamEvent),
}


def user(content):
    return {"role": "user", "content": content}


def tool(dialect, name="read", **more):
    if dialect == "messages":
        return {"name": name, "input_schema": SCHEMA, **more}
    definition = {"name": name, "parameters": SCHEMA, **more}
    return {"type": "function", **({"function": definition} if dialect == "chat" else definition)}


def results(dialect, calls, content="done"):
    """The messages that answer the calls with these ids."""
    if dialect == "chat":
        return [{"role": "tool", "tool_call_id": call, "content": content} for call in calls]
    if dialect == "responses":
        return [{"type": "function_call_output", "call_id": call, "output": content} for call in calls]
    return [user([{"type": "tool_result", "tool_use_id": call, "content": content} for call in calls])]


def chunks(*deltas, finish="stop", usage=None):
    """A Chat stream, written delta by delta."""
    choices = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": finish}]
    events = [{"id": "c", "choices": [{"index": 0, **choice}]} for choice in choices]
    return b"".join(map(sse, [*events, *([{"choices": [], "usage": usage}] if usage else []), "[DONE]"]))


def calling(name=None, arguments="", **more):
    """A Chat delta with one fragment of a call."""
    return {"tool_calls": [{**more, "function": {"name": name, "arguments": arguments}}]}


def frames_of(*pieces):
    reader = FrameReader()
    return [frame for piece in pieces for frame in reader.feed(piece)] + reader.close()


class Pair:
    """A client that keeps its history. `sent` is the last upstream body, `events` the last stream it saw."""

    def __init__(self, client, provider, history=None, quirks=None, **fields):
        self.client, self.provider = Dialect(client), Dialect(provider)
        self.history = [user("Hello")] if history is None else history
        self.quirks = Quirks(**quirks or {})
        self.fields = fields
        self.memo = Memo()
        self.rules = _RULES[provider](late_system=self.quirks.system_role == "system")

    def switch(self, provider):
        self.provider, self.rules = Dialect(provider), _RULES[provider](late_system=True)

    def request(self, stream=False):
        cap = {"max_tokens": 4000} if self.client == "messages" else {}
        history = {"input" if self.client == "responses" else "messages": self.history}
        body = {"model": "m", "stream": stream, **cap, **history, **self.fields}
        return codec_for(self.client).parse(json.dumps(body).encode())

    def send(self, stream=False):
        """The upstream body, which the provider's rules have accepted."""
        request, same = self.request(stream), self.client is self.provider
        self.translation = None if same else Translation(request, self.provider, self.quirks, self.memo)
        request = adapt(request, self.quirks, self.memo) if same else self.translation.request
        body = self.sent = json.loads(codec_for(self.provider).render(request))
        self.messages, self.tool_names = self.rules.messages(body), self.rules.tool_names(body)
        headers = {"anthropic-version": "2023-06-01"}
        self.rules.check(
            Received(self.provider, "", headers, body, messages=self.messages, tool_names=self.tool_names)
        )
        return body

    def forms(self, answer):
        """One answer to the last request, as a plain body and as a stream."""
        reply = self.rules.reply(self.sent, answer, USAGE)
        stream = self.rules.stream(self.sent | {"stream_options": {"include_usage": True}}, answer, reply)
        return json.dumps(reply).encode(), b"".join(stream.opening + stream.content + stream.closing)

    def ask(self, answer="ok", stream=True):
        """One turn. `answer` is text, an `Answer`, or the bytes of the provider's body."""
        self.send(stream)
        if not isinstance(answer, bytes):
            answer = self.forms(Answer(answer) if isinstance(answer, str) else answer)[stream]
        reply = self.streamed(answer) if stream else self.plain(answer)
        self.history += map(json.loads, map(bytes, reply.messages))
        return reply

    def answer(self, content="done"):
        self.history += results(self.client, [call.id for call in self.calls], content)

    def plain(self, body):
        reply = codec_for(self.provider).read(body)
        return self._received(self.translation.reply(reply, ESTIMATE) if self.translation else reply)

    def streamed(self, *pieces):
        frames, assembler = frames_of(*pieces), codec_for(self.client).assembler()
        if self.translation:
            translator = self.translation.stream(ESTIMATE)
            frames = [out for frame in frames for out in translator.feed(frame)] + translator.finish()
        self.events = [json.loads(frame.data) for frame in frames if frame.data != b"[DONE]"]
        for event in self.events if self.translation else ():
            _EVENTS[self.client].validate_python(event)
        for frame in frames:
            assembler.feed(frame)
        return self._received(assembler.finish())

    def _received(self, reply):
        self.body = json.loads(reply.body)
        if self.translation:
            _REPLIES[self.client].model_validate(self.body)
        messages = [codec_for(self.client).decode(native) for native in reply.messages]
        self.blocks = [block for message in messages for block in message.blocks]
        self.calls = [call for message in messages for call in message.calls]
        self.text = "".join(message.text for message in messages)
        return reply
