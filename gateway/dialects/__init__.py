"""Chat Completions, Messages and Responses as codecs: bytes in, values out, and no I/O."""

from typing import assert_never

from gateway.conversation.wire import Dialect
from gateway.dialects.chat.codec import ChatCodec
from gateway.dialects.codec import Codec
from gateway.dialects.messages.codec import MessagesCodec
from gateway.dialects.responses.codec import ResponsesCodec


def codec_for(dialect: Dialect) -> Codec:
    match dialect:
        case Dialect.CHAT:
            return ChatCodec()
        case Dialect.MESSAGES:
            return MessagesCodec()
        case Dialect.RESPONSES:
            return ResponsesCodec()
    assert_never(dialect)
