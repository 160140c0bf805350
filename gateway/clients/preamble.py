"""The standing material that clients put inside the history, which must outlive a cut."""

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from gateway.conversation.messages import Message


class Standing(Struct, frozen=True):
    """An update has the `slot` of what it updates."""

    slot: str
    message: Message


def standing(message: Message) -> list[Standing]:
    if message.role != "system" or not message.text.strip():
        return []
    return [Standing(xxh3_64_hexdigest(message.text.encode()), message)]
