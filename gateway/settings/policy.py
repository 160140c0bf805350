"""The memory policy: which fields a pack keeps, and how many tokens each may take."""

from pydantic import BaseModel


class Policy(BaseModel, frozen=True):
    memory_policy_version: str = "1.0"
