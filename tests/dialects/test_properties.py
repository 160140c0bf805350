"""What holds for every reply and every history."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import json as fast_json

from gateway.conversation.messages import ToolCall
from gateway.dialects import codec_for, sse
from tests.support.dialects import CROSSINGS, PAIRS, SEEDED, Pair, frames_of, tool, user
from tests.support.provider import Answer, Call
from tests.support.provider.prompt import unmarked

texts = st.text(' ab"\\{}\n\r\u2028é中😀', max_size=12)
words = texts.filter(str.strip)
calls = st.builds(
    Call,
    st.sampled_from(["read", "write"]),
    st.dictionaries(texts, texts, max_size=2),
    st.sampled_from([None, "call_0", "Bash:0"]),
)
answers = st.builds(
    Answer,
    words | st.just(""),
    st.lists(calls, max_size=3, unique_by=lambda call: call.id or object()),
    texts,
    st.sampled_from([None, None, "length"]),
    piece=st.integers(2, 9),
)


def meaning(pair, reply):
    """Everything but the ids, which are made afresh."""
    blocks = [(b.name, json.loads(b.arguments)) if isinstance(b, ToolCall) else b for b in pair.blocks]
    return blocks, reply.stop, reply.usage


@pytest.mark.parametrize(("client", "provider"), PAIRS)
@SEEDED
@given(answers, st.lists(st.integers(0, 4000), max_size=60), st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_any_split_of_a_streams_bytes_gives_the_same_reply(client, provider, answer, cuts, newline):
    pair = Pair(client, provider)
    pair.send(stream=True)
    stream = pair.forms(answer)[1]
    whole = meaning(pair, pair.streamed(stream))
    stream = stream.replace(b"\n", newline)
    edges = [0, *sorted(cut % len(stream) for cut in cuts), len(stream)]
    assert meaning(pair, pair.streamed(*(stream[a:b] for a, b in pairwise(edges)))) == whole


@pytest.mark.parametrize(("client", "provider"), PAIRS)
@SEEDED
@given(answers)
def test_streamed_plain_and_replayed_replies_agree_with_what_the_model_said(client, provider, answer):
    pair = Pair(client, provider)
    pair.send()
    body, stream = pair.forms(answer)
    reply = pair.plain(body)
    plain = meaning(pair, reply)
    assert pair.text == answer.text
    assert [(c.name, json.loads(c.arguments)) for c in pair.calls] == [
        (c.name, c.arguments) for c in answer.calls
    ]
    assert meaning(pair, pair.streamed(stream)) == plain

    codec = codec_for(pair.client)
    assembler = codec.assembler()
    for frame in frames_of(*map(sse.encode, codec.replay(reply))):
        assembler.feed(frame)
    assert json.loads(assembler.finish().body) == json.loads(reply.body)


@pytest.mark.parametrize(("client", "provider"), CROSSINGS)
@SEEDED
@given(st.lists(st.tuples(answers, texts, st.sampled_from(["user", "system", None])), min_size=2, max_size=4))
def test_a_longer_history_extends_the_translation_of_a_shorter(client, provider, turns):
    pair, before = Pair(client, provider, tools=[tool(client)]), None
    for answer, text, role in turns:
        if provider == "messages":
            answer = Answer(answer.text, [Call(c.name, c.arguments) for c in answer.calls], answer.thinking)
        pair.ask(answer)
        fields = json.loads(json.dumps(pair.sent), object_hook=unmarked)
        history = fast_json.encode(fields.pop("input" if provider == "responses" else "messages"))
        if before:
            assert (fields, history[: len(before[1])]) == before
        before = fields, history.removesuffix(b"]")
        pair.answer(text) if pair.calls else pair.history.append(user(text))
        pair.history += [{"role": role, "content": text}] if role else []
