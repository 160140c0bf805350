"""A stand-in for Slack's Socket Mode and Web API, which refuses what the documentation forbids."""

import html
import re
from itertools import count

from aiohttp import web

from tests.support.telegram import Platform, Post

APP_TOKEN, BOT_TOKEN = "xapp-stand-in-app-token", "xoxb-stand-in-bot-token"
BOT = "UBOT"
LONGEST = 4000


class Slack(Platform):
    """`pending` holds the envelopes not yet acknowledged. Each new connection gets them again."""

    POST = "chat.postMessage"
    ALICE, BOB, STRANGER, GROUP = "UALICE", "UBOB", "USTRANGER", "CGROUP"

    def __init__(self):
        super().__init__()
        self.pending = {}
        self.sockets = []
        self.reactions = set()
        self._tickets = set()
        self._ids = count(1)

    def settings(self, **changes):
        own = {"type": "slack", "appToken": APP_TOKEN, "botToken": BOT_TOKEN, "apiBase": f"{self.url}/api"}
        return own | {"allow": [self.ALICE, self.BOB]} | changes

    async def say(self, text, *, sender=ALICE, chat=None, thread=None, mention=False, **more):
        """An app with both subscriptions is told of a mention twice."""
        event = {
            "type": "message",
            "channel": chat or f"D{sender}",
            "user": sender,
            "text": f"<@{BOT}> {text}" if mention else text,
            "ts": f"1700000000.{next(self._ids):06}",
            **({"thread_ts": thread} if thread else {}),
            **more,
        }
        if mention and chat:
            await self.redeliver(event | {"type": "app_mention"})
        return await self.redeliver(event | {"channel_type": "channel" if chat else "im"})

    async def redeliver(self, event):
        number = next(self._ids)
        payload = {"type": "event_callback", "event_id": f"Ev{number}", "event": event}
        envelope = {"type": "events_api", "envelope_id": f"envelope-{number}", "payload": payload}
        self.pending[envelope["envelope_id"]] = envelope
        if self.sockets and not self.sockets[-1][1].is_closing():
            await self.sockets[-1][0].send_json(envelope)
        return event

    async def hang_up(self):
        for _, transport in self.sockets:
            transport.abort()
        self.faults["apps.connections.open"].append("drop")

    async def disconnect(self, reason):
        await self.sockets[-1][0].send_json({"type": "disconnect", "reason": reason})

    async def _handle(self, method, request):
        if method == "link":
            return await self._connection(request)
        token = APP_TOKEN if method == "apps.connections.open" else BOT_TOKEN
        if request.headers.get("authorization") != f"Bearer {token}":
            return _error("invalid_auth")
        if method == "users.info":
            return _ok(user={"real_name": request.query["user"][1:].title()})
        body = await request.json()
        match method:
            case "auth.test":
                return _ok(user_id=BOT)
            case "apps.connections.open":
                self._tickets.add(ticket := str(next(self._ids)))
                return _ok(url=f"{self.url.replace('http', 'ws')}/link?ticket={ticket}")
            case "reactions.add" | "reactions.remove":
                self.reactions ^= {(body["channel"], body["timestamp"], body["name"])}
                self.typing.append(body["channel"])
                return _ok()
            case "chat.postMessage":
                return self._post(body)
        return _error("unknown_method")

    async def _connection(self, request):
        self._tickets.remove(request.query["ticket"])
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello", "num_connections": len(self.sockets) + 1})
        self.sockets.append(entry := (socket, request.transport))
        try:
            for envelope in list(self.pending.values()):
                await socket.send_json(envelope | {"retry_attempt": 1})
            async for frame in socket:
                self.pending.pop(frame.json()["envelope_id"], None)
        except ConnectionError:
            pass
        finally:
            self.sockets.remove(entry)
        return socket

    def _post(self, body):
        if problem := _problem(body):
            self.refusals.append(problem)
            return _error(problem)
        if pause := self._must_wait(body["channel"]):
            return _error("ratelimited", status=429, headers={"retry-after": str(pause)})
        self.posts.append(shown(body))
        return _ok(ts=f"1700000000.{next(self._ids):06}")


def shown(body):
    parts = _parts(body)
    texts = ["".join(element["text"] for element in part["elements"]) for part in parts]
    code = [text for part, text in zip(parts, texts, strict=True) if part["type"] == "rich_text_preformatted"]
    mentions = re.findall(r"<[@!#][^>]*>", body["text"])
    mentions += re.findall(r"@\w+", body["text"]) if body.get("link_names") else []
    mentions += [e for part in parts for e in part["elements"] if e["type"] not in ("text", "link")]
    text = "".join(texts) or html.unescape(body["text"])
    return Post(body["channel"], body.get("thread_ts", ""), text, code, mentions, body)


def _parts(body):
    return [part for block in body.get("blocks", []) for part in block["elements"]]


def _problem(body):
    if not body["text"]:
        return "no_text"
    if len(body["text"]) > LONGEST:
        return "msg_too_long"
    for part in _parts(body):
        for element in part["elements"]:
            if not element["text"] or element.get("style", {}).keys() - {"bold", "italic", "strike", "code"}:
                return "invalid_blocks"
    return None


def _ok(**result):
    return web.json_response({"ok": True, **result})


def _error(code, **options):
    return web.json_response({"ok": False, "error": code}, **options)
