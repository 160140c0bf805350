CREATE SCHEMA IF NOT EXISTS clawgate;

CREATE TABLE clawgate.migrations (
    version integer PRIMARY KEY,
    applied timestamptz NOT NULL DEFAULT now()
);

-- One row for each transcript, derived from its lines. `lane` is the digest of its owner and key.
CREATE TABLE clawgate.sessions (
    id text COLLATE "C" PRIMARY KEY,
    lane uuid NOT NULL,
    owner text NOT NULL,
    key text NOT NULL,
    generation integer NOT NULL,
    named boolean NOT NULL,
    project text,
    header bytea NOT NULL,
    totals bytea NOT NULL,
    updated text COLLATE "C" NOT NULL,
    lines integer NOT NULL,
    last_entry text
);
CREATE INDEX ON clawgate.sessions (lane, generation);
CREATE INDEX ON clawgate.sessions (updated);

-- The bytes of a transcript file, numbered from 1. The header and damaged lines have no `entry`.
-- jsonb would reorder keys, respell numbers and refuse \u0000.
CREATE TABLE clawgate.lines (
    session text COLLATE "C" REFERENCES clawgate.sessions ON DELETE CASCADE,
    number integer,
    entry text,
    line bytea NOT NULL,
    PRIMARY KEY (session, number)
);

-- Histories, response ids and idempotency keys, each by a digest that includes its owner.
CREATE TABLE clawgate.lookups (
    lookup uuid PRIMARY KEY,
    session text COLLATE "C" NOT NULL REFERENCES clawgate.sessions ON DELETE CASCADE,
    entry text NOT NULL,
    written text COLLATE "C" NOT NULL
);
CREATE INDEX ON clawgate.lookups (session);

CREATE TABLE clawgate.states (
    name text PRIMARY KEY,
    state bytea NOT NULL,
    saved timestamptz NOT NULL
);

-- An epoch stands for one holding, and is never used again. `waiting` has the epochs that come next.
CREATE TABLE clawgate.leases (
    name uuid PRIMARY KEY,
    epoch uuid,
    expires timestamptz NOT NULL,
    waiting uuid[] NOT NULL DEFAULT '{}'
);

-- Replies, for duplicates that reached another gateway before `until`.
CREATE UNLOGGED TABLE clawgate.echoes (
    session text COLLATE "C" REFERENCES clawgate.sessions ON DELETE CASCADE,
    fingerprint text,
    gateway uuid NOT NULL,
    until timestamptz NOT NULL,
    dialect text NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (session, fingerprint)
);
