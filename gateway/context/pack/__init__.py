"""The memory pack: what stands in for the history before a cut. No I/O.

Code keeps the facts, and a model only adds to them. A span is read as events (`events`), which the `ledger`
enters. A model reads the same span without its bulk (`stripping`, `summariser`) and makes `proposals`,
which are held to the transcript. The result is made to fit (`fitting`), passes the `checks`, and is printed
(`rendering`).
"""

from gateway.context.pack.checks import Check, Difference, check, differences
from gateway.context.pack.events import Record, unanswered
from gateway.context.pack.fields import FIELDS, Pack
from gateway.context.pack.fitting import Budget
from gateway.context.pack.packer import Packer
from gateway.context.pack.proposals import Proposal
from gateway.context.pack.summariser import Answer, Ask
from gateway.context.pack.text import checksum

__all__ = [
    "FIELDS",
    "Answer",
    "Ask",
    "Budget",
    "Check",
    "Difference",
    "Pack",
    "Packer",
    "Proposal",
    "Record",
    "check",
    "checksum",
    "differences",
    "unanswered",
]
