"""The text index with embeddings blended in. They are stored beside it, and compared in memory."""

import asyncio
import sqlite3
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gateway.cache import Cache
from gateway.memory import tables
from gateway.memory.backend import Question
from gateway.memory.breaker import Breaker, PartError
from gateway.memory.privacy import Privacy
from gateway.memory.sqlite import TextIndex
from gateway.memory.text import PASSAGE_BYTES, head

Vectors = NDArray[np.float32]

_HURRIED_S = 0.5
_PATIENT_S = 10
_STEP = 100
_BATCH = 10
"""Some providers take no more in one request."""
_BLOCK = 4096
_CLOSEST = 1000
_CACHED_BYTES = 2**29


class Embedder(Protocol):
    name: str
    """Vectors of different names are never compared."""

    async def embed(self, texts: Sequence[str]) -> Vectors:
        """One row for each text. A failure is a `PartError`."""


class _Block(NamedTuple):
    """Vectors are found in the order of their ids, so a block holds all that come before `last`."""

    last: int
    digests: NDArray[np.int64]
    vectors: Vectors


class VectorIndex(TextIndex):
    def __init__(self, folder: Path, embedder: Embedder, privacy: Privacy) -> None:
        super().__init__(folder)
        self._embedder = embedder
        self._privacy = privacy
        self._breaker = Breaker()
        self._one_owner = asyncio.Lock()
        self._blocks: Cache[str, tuple[str, list[_Block]]] = Cache(_CACHED_BYTES)

    async def settle(self, owner: str) -> bool:
        if self._breaker.tripped:
            return False
        wanted = await self._run(owner, self._wanted)
        with self._breaker.guard():
            if wanted:
                async with self._one_owner:
                    found = await self._embed_all(wanted)
                await self._run(owner, lambda db: self._store(db, found), writes=True)
            return bool(wanted)
        return False

    async def _similar(self, owner: str, question: Question) -> Mapping[int, float]:
        if self._breaker.tripped:
            return {}
        with self._breaker.guard():
            try:
                async with asyncio.timeout(_HURRIED_S if question.hurried else _PATIENT_S):
                    if blocks := await self._loaded(owner):
                        [query] = await self._embed([head(question.text, PASSAGE_BYTES)])
                        return await self._run(owner, lambda db: _closest(db, question, blocks, query))
            except TimeoutError:
                if not question.hurried:
                    raise PartError(f"{self._embedder.name} is too slow. Check that it answers.") from None
        return {}

    async def _embed_all(self, wanted: Mapping[int, str]) -> dict[int, bytes]:
        """Texts of like length go together, since a batch costs as much as its longest."""
        digests = sorted(wanted, key=lambda digest: len(wanted[digest]))
        found: dict[int, bytes] = {}
        for start in range(0, len(digests), _BATCH):
            batch = digests[start : start + _BATCH]
            vectors = await self._embed([wanted[digest] for digest in batch])
            found |= {d: v.astype(np.float16).tobytes() for d, v in zip(batch, vectors, strict=True)}
        return found

    async def _embed(self, texts: Sequence[str]) -> Vectors:
        vectors = await self._embedder.embed([self._privacy.without_keys(text) for text in texts])
        if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.size:
            raise PartError(
                f"{self._embedder.name} gives no vector for each text. Check memory.embeddingModel."
            )
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.asarray(vectors / np.maximum(lengths, 1e-9), np.float32)

    def _wanted(self, db: sqlite3.Connection) -> dict[int, str]:
        """The next texts that this model has not embedded, by digest."""
        missing = "WHERE vector IS NULL" if tables.about(db, "model") == self._embedder.name else ""
        rows = db.execute(
            "SELECT digest, (SELECT id FROM passages WHERE digest = meanings.digest) "
            f"FROM meanings {missing} ORDER BY id LIMIT {_STEP}"
        ).fetchall()
        passages = tables.bodies(db, [each for _, each in rows])
        return {digest: passages[each].text for digest, each in rows}

    def _store(self, db: sqlite3.Connection, found: Mapping[int, bytes]) -> None:
        if tables.about(db, "model") != self._embedder.name:
            db.execute("UPDATE meanings SET vector = NULL WHERE vector IS NOT NULL")
            db.execute("REPLACE INTO about VALUES ('model', ?)", (self._embedder.name,))
        db.executemany("UPDATE meanings SET vector = ?2 WHERE digest = ?1", found.items())

    async def _loaded(self, owner: str) -> list[_Block]:
        cached_epoch, cached = self._blocks.get(owner) or ("", [])

        def load(db: sqlite3.Connection) -> tuple[str, list[_Block]]:
            epoch = tables.about(db, "epoch")
            if tables.about(db, "model") != self._embedder.name:
                return epoch, []
            return epoch, _extended(db, cached if epoch == cached_epoch else [])

        epoch, blocks = await self._run(owner, load)
        self._blocks.put(owner, (epoch, blocks), 1024 + sum(block.vectors.nbytes for block in blocks))
        return blocks


def _extended(db: sqlite3.Connection, known: Sequence[_Block]) -> list[_Block]:
    blocks = list(known)
    cursor = db.execute(
        "SELECT id, digest, vector FROM meanings WHERE id > :last "
        "AND id < ifnull((SELECT min(id) FROM meanings WHERE vector IS NULL), 1 << 62) ORDER BY id",
        {"last": blocks[-1].last if blocks else 0},
    )
    while rows := cursor.fetchmany(_BLOCK):
        ids, digests, stored = zip(*rows, strict=True)
        _check_sizes({*(len(each) // 2 for each in stored), *(block.vectors.shape[1] for block in blocks)})
        vectors = np.frombuffer(b"".join(stored), np.float16).reshape(len(rows), -1).astype(np.float32)
        if blocks and len(blocks[-1].digests) < _BLOCK:
            short = blocks.pop()
            digests, vectors = (*short.digests, *digests), np.concatenate([short.vectors, vectors])
        blocks.append(_Block(ids[-1], np.array(digests, np.int64), vectors))
    return blocks


def _closest(
    db: sqlite3.Connection, question: Question, blocks: Sequence[_Block], query: Vectors
) -> dict[int, float]:
    _check_sizes({len(query), blocks[0].vectors.shape[1]})
    digests = np.concatenate([block.digests for block in blocks])
    # `@` would hand this to BLAS, whose threads spin on every core for a product that memory bounds.
    scores = np.concatenate([np.einsum("ij,j->i", block.vectors, query) for block in blocks])
    if question.source == "notes" or question.project is not None or question.session_id:
        rows = db.execute(
            f"SELECT digest FROM passages WHERE digest AND {tables.ADMITTED}", tables.scope(question)
        )
        admitted = np.isin(digests, np.array([digest for (digest,) in rows], np.int64))
        digests, scores = digests[admitted], scores[admitted]
    best = np.argpartition(-scores, _CLOSEST)[:_CLOSEST] if len(scores) > _CLOSEST else slice(None)
    return dict(zip(digests[best].tolist(), scores[best].tolist(), strict=True))


def _check_sizes(sizes: set[int]) -> None:
    if len(sizes) > 1:
        raise PartError("The embedding model's vectors have changed in size. Run `clawgate memory reindex`.")
