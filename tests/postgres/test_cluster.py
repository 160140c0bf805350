"""Three real gateways and 100 sessions, while gateways are killed and frozen and the database restarts."""

import asyncio
import random
from collections import Counter
from contextlib import suppress
from itertools import count, pairwise

import httpx
import pytest

from tests.support.cluster import running_nodes
from tests.support.gateway import until
from tests.support.postgres import PASSWORD
from tests.support.talk import filler

pytestmark = [pytest.mark.postgres, pytest.mark.timeout(600)]

SESSIONS, CROWDED = 100, 30
TURNS_BETWEEN_BLOWS = 100


def label(text):
    return text.partition("\n")[0]


class Model:
    """A reply is `<message's label> #<serial> after <the serial of the last reply in its prompt>`."""

    def __init__(self):
        self.chance, self.serials = random.Random(1), count(1)
        self.running, self.overlaps = set(), []
        self.ambush = None

    async def __call__(self, received):
        if received.purpose:
            return "They talked."
        said = [
            (each["role"], label(each["content"])) for each in received.messages if each["content"][0] == "s"
        ]
        asked, session = said[-1][1], said[-1][1].split("/")[0]
        before = next((text.split()[1] for role, text in reversed(said) if role == "assistant"), "none")
        if session in self.running:
            self.overlaps.append(asked)
        self.running.add(session)
        try:
            if self.ambush:
                self.ambush(received.headers["x-node"], session)
            await asyncio.sleep(self.chance.uniform(0, 0.1))
        finally:
            self.running.discard(session)
        return f"{asked} #{next(self.serials)} after {before}"

    async def catch(self, node):
        """Freeze `node` in the middle of a turn, and name that turn's session."""
        caught = asyncio.Future()

        def ambush(name, session):
            if name == node.name:
                node.freeze()
                self.ambush = None
                caught.set_result(session)

        self.ambush = ambush
        return await caught


class Crowd:
    """Clients that pick a gateway at random for each attempt, and at times two at once."""

    def __init__(self, nodes):
        self.nodes, self.acknowledged, self.going = nodes, {}, True

    async def talk(self, session, talker):
        chance = random.Random(f"{session} {talker}")
        for number in count():
            while not await self.attempt(chance, session, f"{session}/{talker}/{number}"):
                await asyncio.sleep(chance.uniform(0.2, 1))
            if not self.going:
                return

    async def attempt(self, chance, session, name):
        nodes = chance.sample(self.nodes, chance.choice([1, 1, 2]))
        return any(await asyncio.gather(*(self.send(node, session, name) for node in nodes)))

    async def send(self, node, session, name):
        with suppress(httpx.TransportError):
            said = f"{name}\n{filler(400)}"
            response = await node.gw.chat(said, key=session, headers={"idempotency-key": name})
            if response.is_success:
                reply = response.json()["choices"][0]["message"]["content"]
                assert self.acknowledged.setdefault(name, reply) == reply
                return True
            assert (response.status_code, "retry-after" in response.headers) == (503, True), response.text
        return False

    async def progress(self):
        goal = len(self.acknowledged) + TURNS_BETWEEN_BLOWS
        await until(lambda: len(self.acknowledged) >= goal, 120)


async def strike(nodes, crowd, model, postgres):
    for victim in nodes[:2]:
        await crowd.progress()
        await model.catch(victim)
        await victim.kill()
        await victim.start()

    await crowd.progress()
    session = await model.catch(nodes[2])
    while not await crowd.send(nodes[0], session, f"{session}/meanwhile/0"):
        await asyncio.sleep(0.2)
    nodes[2].thaw()

    for mode in ("fast", "immediate"):
        await crowd.progress()
        await asyncio.to_thread(postgres.stop, mode)
        for node in nodes:
            refusal = await node.gw.chat("s/anyone/there?", key="s")
            assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "2")
        await asyncio.to_thread(postgres.start)
    await crowd.progress()
    crowd.going = False
    return session


async def test_no_runs_overlap_and_every_acknowledged_turn_is_stored_once(
    tmp_path, provider, postgres, database
):
    provider.script, provider.window = (model := Model()), 4000
    async with running_nodes(3, tmp_path, provider, database) as nodes:
        crowd = Crowd(nodes)
        async with asyncio.TaskGroup() as group:
            for number in range(SESSIONS):
                for talker in "ab" if number < CROWDED else "a":
                    group.create_task(crowd.talk(f"s{number}", talker))
            frozen = await strike(nodes, crowd, model, postgres)
    transcripts = nodes[0].gw.transcripts()

    assert model.overlaps == []
    assert sorted(lines[0]["sessionKey"] for lines in transcripts) == sorted(f"s{n}" for n in range(SESSIONS))
    stored = []
    for header, *entries in transcripts:
        messages = [entry for entry in entries if entry["type"] == "message"]
        assert all(new["parentId"] == old["id"] for old, new in pairwise(messages))
        asked = [label(each["message"]["content"]) for each in messages if each["role"] == "user"]
        replies = [each["message"]["content"] for each in messages if each["role"] == "assistant"]
        cuts = [entry["firstKeptEntryId"] for entry in entries if entry["type"] == "compaction"]
        for old, new in pairwise(replies):
            assert new.split()[-1] in (old.split()[1], *(["none"] if cuts else []))
        assert len(set(cuts)) == len(cuts)
        # Beside another talker, a failed attempt stays in the history, unanswered.
        if int(header["sessionKey"][1:]) >= CROWDED and header["sessionKey"] != frozen:
            assert asked == [reply.split()[0] for reply in replies]
        stored += replies
    assert Counter(stored) == Counter(crowd.acknowledged.values())
    assert nodes[0].gw.entries("compaction")
    assert not any(PASSWORD in node.log for node in nodes)
