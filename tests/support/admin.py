"""The admin API and the commands over it, for tests."""

import asyncio
from dataclasses import dataclass

from click.testing import CliRunner

from gateway.cli import main

TOKENS = {
    "root": {"token": "token-of-root", "admin": True},
    "ann": {"token": "token-of-ann"},
    "bob": {"token": "token-of-bob"},
}


def as_token(name):
    return {"authorization": f"Bearer {TOKENS[name]['token']}"}


@dataclass
class Api:
    """Paths start at `base`. A call returns the JSON of an answer that must succeed."""

    gw: object
    base: str = "/api"
    headers: dict | None = None

    async def send(self, method, path="", body=None, **query):
        return await self.gw.http.request(
            method, self.base + path, json=body, params=query, headers=self.headers
        )

    async def call(self, method, path="", body=None, **query):
        response = await self.send(method, path, body, **query)
        assert response.is_success, response.text
        return response.json() if response.content else None

    async def refusal(self, method, path="", body=None, **query):
        response = await self.send(method, path, body, **query)
        assert response.is_error, response.text
        return response.status_code, response.json()["error"]["message"]

    async def get(self, path="", **query):
        return await self.call("GET", path, **query)

    async def post(self, path, body=None, **query):
        return await self.call("POST", path, body, **query)

    async def session(self, key):
        [found] = (await self.get("/sessions", key=key))["sessions"]
        return Api(self.gw, f"/api/sessions/{found['id']}", self.headers)


async def compacted(gw, *rounds, key="k"):
    """A session with one pack for each of `rounds`, which holds what the user said in it."""
    for said in rounds:
        await gw.say(said, key=key)
        await gw.say("Go on.", key=key)
        session = await Api(gw).session(key)
        await session.post("/compact")
    return session


async def clawgate(*arguments, gw=None, input=None):
    """Run a command beside the test's event loop. With `gw`, it is told that gateway's address and key."""
    where = ["--url", gw.url, "--token", gw.key] if gw else []
    words = [*map(str, arguments), *where]
    return await asyncio.to_thread(CliRunner().invoke, main, words, input, catch_exceptions=False, color=True)
