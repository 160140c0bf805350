"""What the gateway and its worker say to each other: one line of JSON each way."""

from msgspec import Struct


class Job(Struct, frozen=True):
    model: str
    window: int
    max_output: int
    key: str


class Ready(Struct, frozen=True, tag=True):
    url: str
    window: int


class Failed(Struct, frozen=True, tag=True):
    message: str
