"""A stand-in for Telegram's Bot API, which refuses what the documentation forbids."""

import asyncio
import math
import re
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations, count

from aiohttp import web

TOKEN = "7000001:stand-in-bot-token"
BOT = {"id": 7000001, "is_bot": True, "first_name": "Helper", "username": "helper_bot"}
LONGEST = 4096
_STYLES = {"bold", "italic", "strikethrough"}


@dataclass(frozen=True)
class Post:
    """A message as a chat shows it."""

    chat: str
    thread: str
    text: str
    code: list
    mentions: list
    native: dict


class Platform:
    """What the stand-ins share: a loopback server, faults on demand, and a rate of posts in each chat.

    `faults[method]` lists what the next calls get: "drop", or a response. With `down`, nothing can be posted.
    `refusals` holds the requests that broke a rule.
    """

    def __init__(self):
        self.posts = []
        self.refusals = []
        self.typing = []
        self.faults = defaultdict(list)
        self.down = False
        self.burst = 100
        self.throttled = 0
        self._recent = defaultdict(int)
        self._quiet_until = defaultdict(float)

    @property
    def texts(self):
        return [post.text for post in self.posts]

    async def __aenter__(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._serve)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exception):
        await self._runner.cleanup()

    def forgive(self):
        """As if every pause that was asked for had passed."""
        self._quiet_until.clear()

    async def _serve(self, request):
        method = request.path.rpartition("/")[2]
        if self.down and method == self.POST:
            return web.Response(status=502, text="<html>Bad Gateway</html>")
        if not self.faults[method]:
            return await self._handle(method, request)
        if (fault := self.faults[method].pop(0)) == "drop":
            request.transport.abort()
            raise asyncio.CancelledError
        return fault

    def _must_wait(self, chat):
        """After each `burst` messages to a chat, a second's pause is due. It takes no clock to get there."""
        now = time.monotonic()
        if now < self._quiet_until[chat]:
            self.refusals.append("posted before the pause was over")
        elif self._recent[chat] >= self.burst:
            self._quiet_until[chat], self._recent[chat] = now + 0.99, 0
            self.throttled += 1
        else:
            self._recent[chat] += 1
        return max(0, math.ceil(self._quiet_until[chat] - now))


class Telegram(Platform):
    POST = "sendMessage"
    ALICE, BOB, STRANGER, GROUP = "101", "102", "666", "-1001"

    def __init__(self):
        super().__init__()
        self.pending = []
        self._ids = count(1)
        self._news = asyncio.Event()
        self._poll = None

    def settings(self, **changes):
        own = {"type": "telegram", "botToken": TOKEN, "apiBase": self.url}
        return own | {"allow": [int(self.ALICE), int(self.BOB)]} | changes

    async def say(self, text, *, sender=ALICE, chat=None, thread=None, mention=False, **more):
        name = {self.ALICE: "Alice", self.BOB: "Bob"}.get(sender, "Someone")
        message = {
            "message_id": next(self._ids),
            "from": {"id": int(sender), "is_bot": False, "first_name": name},
            "chat": {"id": int(chat or sender), "type": "supergroup" if chat else "private"},
            "date": int(time.time()),
            **({"text": f"@{BOT['username']} {text}" if mention else text} if text else {}),
            **({"message_thread_id": int(thread), "is_topic_message": True} if thread else {}),
            **more,
        }
        return await self.redeliver({"update_id": 500 + message["message_id"], "message": message})

    async def redeliver(self, update):
        self.pending.append(update)
        self._news.set()
        return update

    async def hang_up(self):
        if self._poll and self._poll.transport:
            self._poll.transport.abort()
        self.faults["getUpdates"].append("drop")

    async def _handle(self, method, request):
        if request.path != f"/bot{TOKEN}/{method}":
            return _error(401, "Unauthorized")
        body = await request.json()
        match method:
            case "getMe":
                return _ok(BOT)
            case "getUpdates":
                return _ok(await self._updates(request, body))
            case "sendChatAction":
                self.typing.append(str(body["chat_id"]))
                return _ok(True)
            case "sendMessage":
                return self._send(body)
        return _error(404, "Not Found")

    async def _updates(self, request, body):
        self._poll = request
        self.pending = [update for update in self.pending if update["update_id"] >= body.get("offset", 0)]
        self._news.clear()
        if not self.pending:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), body.get("timeout", 0))
        return self.pending[:100]

    def _send(self, body):
        if problem := _problem(body):
            self.refusals.append(problem)
            return _error(400, f"Bad Request: {problem}")
        if pause := self._must_wait(body["chat_id"]):
            return _error(429, f"Too Many Requests: retry after {pause}", parameters={"retry_after": pause})
        self.posts.append(shown(body))
        return _ok({"message_id": next(self._ids)})


def shown(body):
    entities, units = body.get("entities", []), body["text"].encode("utf-16-le")
    prose = bytearray(units)
    code = []
    for entity in entities:
        start, end = (2 * at for at in _extent(entity))
        if entity["type"] == "pre":
            code.append(units[start:end].decode("utf-16-le"))
        if entity["type"] in ("pre", "code", "text_link"):
            prose[start:end] = b" \0" * entity["length"]
    mentions = re.findall(r"\B@\w{3,32}", prose.decode("utf-16-le"), re.ASCII)
    mentions += [entity["url"] for entity in entities if entity.get("url", "").startswith("tg:")]
    thread = str(body.get("message_thread_id", ""))
    return Post(str(body["chat_id"]), thread, body["text"], code, mentions, body)


def _problem(body):
    size, entities = len(body["text"].encode("utf-16-le")) // 2, body.get("entities", [])
    if not body["text"].strip():
        return "message text is empty"
    if size > LONGEST:
        return "message is too long"
    if any(entity["length"] < 1 or _extent(entity)[1] > size for entity in entities):
        return "an entity lies outside the text"
    for one, other in combinations(entities, 2):
        (a, b), (c, d), kinds = _extent(one), _extent(other), {one["type"], other["type"]}
        nested = (a <= c and d <= b) or (c <= a and b <= d)
        if a < d and c < b and not (nested and kinds & _STYLES and not kinds & {"pre", "code"}):
            return "these entities cannot overlap"
    return None


def _extent(entity):
    return entity["offset"], entity["offset"] + entity["length"]


def _ok(result):
    return web.json_response({"ok": True, "result": result})


def _error(status, description, **more):
    return web.json_response(
        {"ok": False, "error_code": status, "description": description, **more}, status=status
    )
