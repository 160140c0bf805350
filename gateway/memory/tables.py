"""One owner's index as SQL. Everything here blocks, inside the caller's transaction.

A passage's id is its document's id followed by its position, so a document is a range of ids and
neighbours differ by one. Notes have the ids below `_HISTORY`.
"""

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, islice
from typing import Any

import xxhash
from msgspec import json
from msgspec.structs import asdict

from gateway.memory import ranking
from gateway.memory.backend import Change, Hit, Passage, Question, Source
from gateway.memory.terms import label, searchable, spelled, terms

VERSION = 1
"""Raise it with any change to the schema or to `terms.searchable`, and every index is rebuilt."""

SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS about (name TEXT PRIMARY KEY, value);
INSERT OR IGNORE INTO about VALUES ('epoch', hex(randomblob(8))), ('passages', 0);
CREATE TABLE IF NOT EXISTS documents (
    source TEXT, name TEXT, first INTEGER UNIQUE, size INTEGER, version TEXT, PRIMARY KEY (source, name)
);
CREATE TABLE IF NOT EXISTS passages (id INTEGER PRIMARY KEY, project TEXT, session TEXT, digest INTEGER);
CREATE INDEX IF NOT EXISTS passages_by_digest ON passages (digest) WHERE digest IS NOT NULL;
CREATE TABLE IF NOT EXISTS bodies (id INTEGER PRIMARY KEY, body BLOB);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(
    text, label, setting, content = '',
    tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'"
);
CREATE TABLE IF NOT EXISTS meanings (
    id INTEGER PRIMARY KEY AUTOINCREMENT, digest INTEGER UNIQUE, vector BLOB
);
CREATE INDEX IF NOT EXISTS meanings_to_find ON meanings (id) WHERE vector IS NULL;
PRAGMA user_version = {VERSION};
COMMIT;
"""

_SPAN = 2**24
_HISTORY = 2**56
_RANGES = {"notes": (0, _HISTORY - 1), "history": (_HISTORY, 2**62), None: (0, 2**62)}
_SEEDS = 100
_POSTINGS = 8000
"""Scoring costs by the match, so only as many of the rarest terms as have this many choose the candidates."""

ADMITTED = f"""
passages.id BETWEEN :low AND :high AND (:session IS NULL OR session = :session)
AND (:project IS NULL OR project = :project OR (project = '' AND passages.id < {_HISTORY}))
"""
AMONG = "(SELECT value FROM json_each(:among))"

_PASSAGE = json.Decoder(Passage)


def about(db: sqlite3.Connection, name: str) -> Any:
    return db.execute("SELECT (SELECT value FROM about WHERE name = ?)", (name,)).fetchone()[0]


def among(values: Iterable[object]) -> dict[str, str]:
    """The parameter of `AMONG`."""
    return {"among": json.encode(list(values)).decode()}


def scope(question: Question) -> dict[str, Any]:
    """The parameters of `ADMITTED`."""
    low, high = _RANGES[question.source]
    return {"low": low, "high": high, "project": question.project, "session": question.session_id}


def versions(db: sqlite3.Connection, source: Source, documents: Collection[str] | None) -> dict[str, str]:
    query = "SELECT name, version FROM documents WHERE source = :source"
    if documents is None:
        return dict(db.execute(query, {"source": source}))
    return dict(db.execute(f"{query} AND name IN {AMONG}", {"source": source, **among(documents)}))


def bodies(db: sqlite3.Connection, ids: Iterable[int]) -> dict[int, Passage]:
    rows = db.execute(f"SELECT id, body FROM bodies WHERE id IN {AMONG}", among(ids))
    return {each: _PASSAGE.decode(body) for each, body in rows}


def apply(db: sqlite3.Connection, change: Change) -> None:
    key = (change.source, change.document)
    held = db.execute("SELECT first, size, version FROM documents WHERE source = ? AND name = ?", key)
    first, size, version = held.fetchone() or (_free_range(db, change.source), 0, None)
    if change.extends not in (None, version):
        return
    stale = [] if change.extends else _remove(db, first, size)
    kept = size if change.extends else 0
    _add(db, first + kept, change.passages)
    db.executemany(
        "DELETE FROM meanings WHERE digest = ?1 AND NOT EXISTS (SELECT 1 FROM passages WHERE digest = ?1)",
        stale,
    )
    now = kept + len(change.passages)
    db.execute("UPDATE about SET value = value + ? WHERE name = 'passages'", (now - size,))
    if change.version is None:
        db.execute("DELETE FROM documents WHERE source = ? AND name = ?", key)
    else:
        db.execute("REPLACE INTO documents VALUES (?, ?, ?, ?, ?)", (*key, first, now, change.version))


def _free_range(db: sqlite3.Connection, source: Source) -> int:
    low, high = _RANGES[source]
    [(last,)] = db.execute("SELECT max(first) FROM documents WHERE first BETWEEN ? AND ?", (low, high))
    return int(last or low) + _SPAN


def _add(db: sqlite3.Connection, first: int, passages: Sequence[Passage]) -> None:
    rows = list(enumerate(passages, first))
    facts = [(each, p.project or "", p.session_id, _digest(p)) for each, p in rows]
    db.executemany("INSERT INTO passages VALUES (?, ?, ?, ?)", facts)
    db.executemany("INSERT INTO bodies VALUES (?, ?)", [(each, json.encode(p)) for each, p in rows])
    db.executemany(
        "INSERT INTO words (rowid, text, label, setting) VALUES (?, ?, ?, ?)",
        [(each, *_columns(p)) for each, p in rows],
    )
    db.execute(
        "INSERT OR IGNORE INTO meanings (digest) SELECT digest FROM passages "
        "WHERE id BETWEEN ? AND ? AND digest IS NOT NULL",
        (first, first + len(rows) - 1),
    )


def _remove(db: sqlite3.Connection, first: int, size: int) -> list[tuple[int]]:
    """Returns the digests that may be needed no longer."""
    span = (first, first + size - 1)
    db.executemany(
        "INSERT INTO words (words, rowid, text, label, setting) VALUES ('delete', ?, ?, ?, ?)",
        [(each, *_columns(p)) for each, p in bodies(db, range(first, first + size)).items()],
    )
    digests = db.execute("SELECT digest FROM passages WHERE id BETWEEN ? AND ?", span).fetchall()
    db.execute("DELETE FROM passages WHERE id BETWEEN ? AND ?", span)
    db.execute("DELETE FROM bodies WHERE id BETWEEN ? AND ?", span)
    return digests


def _columns(passage: Passage) -> Iterator[str]:
    opening = "" if passage.role == "tool" else label(passage.text)
    return map(searchable, (passage.text, opening, f"{passage.heading or ''} {spelled(passage.date)}"))


def _digest(passage: Passage) -> int | None:
    """Equal texts share a vector. Tool output gets none: it is bulky, and is sought by its words."""
    return None if passage.role == "tool" else xxhash.xxh3_64_intdigest(passage.text.encode()) >> 1


def seeds(db: sqlite3.Connection, question: Question, counts: Mapping[str, int]) -> list[int]:
    """The passages with the best BM25 scores for the rarest terms, or failing those for all."""
    rarest = sorted(counts, key=counts.__getitem__)
    affordable = sum(total <= _POSTINGS for total in accumulate(counts[term] for term in rarest))
    query = (
        "SELECT id FROM words CROSS JOIN passages ON id = words.rowid "
        f"WHERE words MATCH :match AND words.rowid BETWEEN :low AND :high AND {ADMITTED} "
        f"ORDER BY bm25(words), id DESC LIMIT {_SEEDS}"
    )
    found: list[int] = []
    for group in (rarest[: affordable or 1], rarest[affordable or 1 :]):
        if group and len(found) < question.limit:
            found += [each for (each,) in db.execute(query, {"match": " OR ".join(group), **scope(question)})]
    return found


def counts(db: sqlite3.Connection, question: Question) -> dict[str, int]:
    """How many passages have each of the question's terms that any has."""
    query = "SELECT count(*) FROM words WHERE words MATCH ?"
    return {term: count for term in terms(question.text) for (count,) in db.execute(query, (term,)) if count}


def admitted(db: sqlite3.Connection, question: Question, ids: Iterable[int]) -> dict[int, int | None]:
    """Those of `ids` that the question may find, with their digests."""
    query = "SELECT passages.id, digest FROM json_each(:among) CROSS JOIN passages ON passages.id = value"
    return dict(db.execute(f"{query} WHERE {ADMITTED}", {**among(ids), **scope(question)}))


def best(
    db: sqlite3.Connection,
    question: Question,
    counts: Mapping[str, int],
    digests: Mapping[int, int | None],
    similar: Mapping[int, float],
) -> list[Hit]:
    candidates = {each: ranking.Candidate(each >= _HISTORY, d is None) for each, d in digests.items()}
    chosen = among(candidates)

    def holders(match: str) -> set[int]:
        query = f"SELECT rowid FROM words WHERE words MATCH :match AND +rowid IN {AMONG}"
        return {each for (each,) in db.execute(query, {"match": match, **chosen})}

    found = [ranking.Term(count, holders(term), holders(f"label: {term}")) for term, count in counts.items()]
    ranked = ranking.rank(candidates, found, about(db, "passages"), similar)
    return list(islice(_distinct(db, ranked), question.limit))


def _distinct(db: sqlite3.Connection, ranked: Iterable[tuple[int, float]]) -> Iterator[Hit]:
    """One hit for each place and each text: rotations and forks copy whole entries."""
    seen: set[object] = set()
    for each, score in ranked:
        passage = bodies(db, [each])[each]
        if seen.isdisjoint(marks := (passage.place, (passage.source, passage.text))):
            seen.update(marks)
            yield Hit(**asdict(passage), score=round(score, 3))
