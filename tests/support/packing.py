"""Conversations written by hand, and scripted summarisers, for the tests of the memory pack."""

import json
from datetime import UTC, datetime, timedelta

from gateway.context.pack import Answer, Budget, Pack, Packer, Record
from gateway.context.tokens import estimate
from gateway.conversation.messages import Message, Text, ToolCall, ToolResult
from gateway.settings.policy import Policy

ROOMY = Budget(words=20_000, limit=55_000)
TIGHT = Budget(words=3600, limit=7300)


class Model:
    """Gives its answers in turn, and the last one from then on. An exception is raised, a function called."""

    def __init__(self, *answers):
        self.answers, self.asked = answers, []

    async def __call__(self, ask):
        answer = self.answers[min(len(self.asked), len(self.answers) - 1)]
        self.asked.append(ask)
        if isinstance(answer, Exception):
            raise answer
        answer = answer(ask) if callable(answer) else answer
        if isinstance(answer, Answer):
            return answer
        return Answer(answer if isinstance(answer, str) else json.dumps(answer), complete=True)


class Session:
    def __init__(self, budget=ROOMY, secrets=(), policy=None):
        self.policy = Policy.model_validate(policy or {})
        self.packer = Packer(self.policy, estimate, secrets)
        self.budget, self.pack, self.span, self.entries = budget, Pack(), [], []

    def add(self, message):
        number = len(self.entries) + 1
        time = datetime(2026, 3, 1, tzinfo=UTC) + timedelta(seconds=number)
        self.entries.append(f"{number:08x}")
        self.span.append(Record(self.entries[-1], time.isoformat(), message))
        return self.entries[-1]

    def user(self, text):
        return self.add(Message.of("user", text))

    def assistant(self, text):
        return self.add(Message.of("assistant", text))

    def tool(self, name, output="ok", failed=False, **arguments):
        self.add(Message("assistant", (ToolCall("call_0", name, json.dumps(arguments)),)))
        return self.add(Message("user", (ToolResult("call_0", (Text(output),), failed),)))

    def todos(self, **statuses):
        return self.tool(
            "TodoWrite", todos=[{"content": name, "status": it} for name, it in statuses.items()]
        )

    async def propose(self, model, window=200_000):
        proposals = self.packer.summarise(self.pack, self.span, model, window=window, share=0.4)
        return [proposal async for proposal in proposals]

    def build(self, proposals=()):
        self.pack, self.span = self.packer.build(self.pack, self.span, proposals, self.budget), []
        return self.pack

    async def compact(self, *answers):
        return self.build(await self.propose(Model(*answers)))

    @property
    def text(self):
        return self.packer.render(self.pack)

    @property
    def notes_tokens(self):
        return estimate(self.packer.render(self.pack.holding("user_words", ())))

    @property
    def rules(self):
        return [rule.text for rule in self.pack.hard_constraints if not rule.retired_by]


def prose(words, seed=0):
    return " ".join(f"note{(seed * 31 + n * 7) % 997}" for n in range(words))


def long_winded(ask):
    """Too much of everything, and different for every request."""
    seed = len(ask.user)
    return {
        "summaries": {kind: prose(600, seed) for kind in Policy().summarize},
        "decisions": [{"decision": prose(60, seed + n), "reason": prose(60)} for n in range(20)],
        "todos": [{"content": prose(40, seed + n)} for n in range(20)],
        "contracts": [
            {"name": f"api{seed}-{n}", "request": prose(50), "response": prose(50)} for n in range(10)
        ],
    }
