"""Chat Completions, Messages and Responses as codecs: bytes in, values out, and no I/O."""

from gateway.conversation.wire import Dialect
from gateway.dialects.chat.codec import ChatCodec
from gateway.dialects.codec import Codec


def codec_for(dialect: Dialect) -> Codec:
    return {Dialect.CHAT: ChatCodec()}[dialect]
