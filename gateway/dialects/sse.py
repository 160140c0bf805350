"""Server-sent events: bytes to frames and back. How the bytes were split never changes the frames."""

import re
from codecs import BOM_UTF8

from gateway.conversation.wire import Frame
from gateway.dialects.codec import UpstreamError

MAX_EVENT_BYTES = 64 * 2**20
COMMENT = b": keep-alive\n\n"

_ONE_EVENT = re.compile(rb"(?:event: ([\w.]+)\n)?data: ([^\r\n]+)\n\n")
"""Nearly every chunk of a live stream is this."""


class FrameReader:
    """Lines end at CR, LF or CRLF, and nowhere else: U+2028 is ordinary text inside a JSON string."""

    def __init__(self, limit: int = MAX_EVENT_BYTES) -> None:
        self._limit = limit
        self._partial = bytearray()
        self._after_cr = False
        self._event: str | None = None
        self._data: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[Frame]:
        """Raises `UpstreamError` once an event outgrows the limit."""
        if not (self._size or self._partial) and (whole := _ONE_EVENT.fullmatch(chunk)):
            self._check(len(chunk))
            self._after_cr = False
            return [Frame(whole[2], whole[1].decode() if whole[1] else None)]
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        unfinished = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._partial:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        self._partial += unfinished
        frames = [frame for line in lines if (frame := self._read(line))]
        self._check(self._size + len(self._partial))
        return frames

    def close(self) -> list[Frame]:
        """The last event of a stream that ended without its blank line."""
        return self.feed(b"\r\n\n")

    def _read(self, line: bytes) -> Frame | None:
        if not line:
            return self._dispatch()
        self._size += len(line)
        name, _, value = line.partition(b":")
        name = name.removeprefix(BOM_UTF8)
        if name == b"data":
            self._data.append(value.removeprefix(b" "))
        elif name == b"event":
            self._event = value.strip().decode(errors="replace")
        return None

    def _dispatch(self) -> Frame | None:
        self._check(self._size)
        frame = Frame(b"\n".join(self._data), self._event)
        self._event, self._data, self._size = None, [], 0
        return frame if frame.data else None

    def _check(self, size: int) -> None:
        if size > self._limit:
            raise UpstreamError(f"one event of the stream is larger than {self._limit} bytes")


def encode(frame: Frame) -> bytes:
    data = frame.data.replace(b"\n", b"\ndata: ")
    if frame.event is None:
        return b"data: %b\n\n" % data
    return b"event: %b\ndata: %b\n\n" % (frame.event.encode(), data)
