"""Reading a request's body, within limits of size, time and nesting."""

import asyncio
import gzip
import zlib
from functools import partial
from io import BytesIO

import zstandard
from starlette.requests import Request

from gateway.conversation.errors import Fault, GatewayError
from gateway.conversation.nesting import check_nesting
from gateway.threads import offload

_UPLOAD_S = 300


async def read_body(request: Request, limit: int) -> bytes:
    body = await read_history(request, limit)
    await offload(len(body), partial(check_nesting, body))
    return body


async def read_history(request: Request, limit: int) -> bytes:
    """Most of such a body is known already, so its nesting is checked later, in each part that is new."""
    body = await _receive(request, limit)
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding != "identity":
        body = await asyncio.to_thread(_unpack, body, encoding, limit + 1)
    _check_size(len(body), limit)
    return body


async def _receive(request: Request, limit: int) -> bytes:
    chunks, size = [], 0
    _check_size(int(request.headers.get("content-length", 0)), limit)
    try:
        async with asyncio.timeout(_UPLOAD_S):
            async for chunk in request.stream():
                chunks.append(chunk)
                _check_size(size := size + len(chunk), limit)
    except TimeoutError:
        message = (
            f"The body did not arrive within {_UPLOAD_S} s. Check its Content-Length, and send it again."
        )
        raise GatewayError(Fault.BAD_REQUEST, message) from None
    return b"".join(chunks)


def _unpack(body: bytes, encoding: str, most: int) -> bytes:
    try:
        if encoding == "gzip":
            return gzip.GzipFile(fileobj=BytesIO(body)).read(most)
        if encoding == "zstd":
            return zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True).read(most)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        message = f"The body is not valid {encoding} ({error}). Correct its Content-Encoding."
        raise GatewayError(Fault.BAD_REQUEST, message) from None
    raise GatewayError(
        Fault.BAD_REQUEST, f"Content-Encoding {encoding!r} is not supported. Use gzip, zstd or none."
    )


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise GatewayError(
            Fault.TOO_LARGE,
            f"The body is larger than {limit:,} bytes. Send less, or raise gateway.maxBodyBytes.",
        )
