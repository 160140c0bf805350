"""Every test here is seeded. `FAULTS_LONG=1` makes the random ones long, and `FAULTS_SEED` changes them."""

import os
from dataclasses import dataclass

import pytest


@dataclass(frozen=True)
class Effort:
    seed: int
    is_long: bool

    def of(self, quick, long):
        return long if self.is_long else quick


@pytest.fixture(scope="session")
def effort():
    return Effort(int(os.environ.get("FAULTS_SEED", "0")), os.environ.get("FAULTS_LONG") == "1")
