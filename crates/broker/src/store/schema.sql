-- Format 2. Ids are 64-bit patterns stored as signed integers, and sizes are in bytes.

CREATE TABLE jobs (
    seq      INTEGER PRIMARY KEY,
    id       INTEGER NOT NULL UNIQUE,
    owner    INTEGER,           -- the invite that submitted it
    spec     TEXT NOT NULL,     -- JSON
    plan     TEXT NOT NULL,     -- JSON
    revision INTEGER NOT NULL,
    ready    TEXT,              -- JSON, once some results have been put in order
    ended    TEXT,              -- JSON, once the job is over
    ended_at INTEGER            -- Unix seconds
) STRICT;

-- The accepted tasks of unfinished jobs: the items from first up to past.
CREATE TABLE tasks (
    job      INTEGER NOT NULL,
    first    INTEGER NOT NULL,
    past     INTEGER NOT NULL,
    worker   INTEGER NOT NULL,
    entries  INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    PRIMARY KEY (job, first)
) STRICT, WITHOUT ROWID;

CREATE TABLE contributions (
    job         INTEGER NOT NULL,
    worker      INTEGER NOT NULL,
    device      INTEGER NOT NULL,
    worker_name TEXT NOT NULL,
    device_name TEXT NOT NULL,
    items       INTEGER NOT NULL,
    PRIMARY KEY (job, worker, device)
) STRICT, WITHOUT ROWID;

-- A tensor is its chunks in the order of start.
CREATE TABLE chunks (
    job    INTEGER NOT NULL,
    buffer INTEGER NOT NULL,
    tensor INTEGER NOT NULL,    -- -2 the input, -1 the output, N the copy of the task at item N,
                                -- and -3 - N the snapshot of N items
    start  INTEGER NOT NULL,
    size   INTEGER NOT NULL,
    hash   BLOB NOT NULL,
    bytes  BLOB,                -- NULL if the blob is a file
    UNIQUE (job, buffer, tensor, start)
) STRICT;

-- A blob file is kept while any job holds it.
CREATE TABLE holds (
    job  INTEGER NOT NULL,
    hash BLOB NOT NULL,
    PRIMARY KEY (job, hash)
) STRICT, WITHOUT ROWID;
CREATE INDEX holds_by_hash ON holds (hash);

CREATE TABLE invites (
    id     INTEGER PRIMARY KEY,
    record TEXT                 -- JSON, or NULL once it is over: its id must never be used again
) STRICT;
