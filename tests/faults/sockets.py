"""A client that does not behave, on a bare socket."""

import asyncio
import socket
from contextlib import asynccontextmanager

import httpx


@asynccontextmanager
async def request_by_hand(gw, body, *, length=None, key="by-hand"):
    """Sends `body` as a chat request of `length` bytes. Reads only what the test does, and then hangs up."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect(("127.0.0.1", httpx.URL(gw.url).port))
    reader, writer = await asyncio.open_connection(sock=connection)
    head = (
        f"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\nx-api-key: {gw.key}\r\n"
        f"x-session-key: {key}\r\ncontent-length: {length or len(body)}\r\n\r\n"
    )
    writer.write(head.encode() + body)
    try:
        yield reader
    finally:
        writer.transport.abort()
        await writer.wait_closed()
