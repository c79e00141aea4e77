CREATE TABLE threads (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    archived INTEGER NOT NULL,
    updated REAL NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX threads_by_time ON threads (updated);

CREATE TABLE turns (
    id TEXT PRIMARY KEY,
    thread_id TEXT NOT NULL REFERENCES threads ON DELETE CASCADE,
    open INTEGER NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX turns_by_thread ON turns (thread_id);
CREATE INDEX open_turns ON turns (thread_id) WHERE open;

CREATE TABLE items (
    id TEXT PRIMARY KEY,
    turn_id TEXT NOT NULL REFERENCES turns ON DELETE CASCADE,
    -- Until it ends, an item's text is in its events, all of which come after this one.
    after_seq INTEGER NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX items_by_turn ON items (turn_id);

CREATE TABLE messages (
    n INTEGER PRIMARY KEY,
    thread_id TEXT NOT NULL REFERENCES threads ON DELETE CASCADE,
    -- A summary stands for all before it.
    summary INTEGER NOT NULL,
    -- The size of the context up to here, where a provider has counted it.
    tokens INTEGER NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX messages_by_thread ON messages (thread_id);
CREATE INDEX summaries ON messages (thread_id) WHERE summary;

CREATE TABLE events (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    thread_id TEXT NOT NULL REFERENCES threads ON DELETE CASCADE,
    previous_seq INTEGER NOT NULL,
    name TEXT NOT NULL,
    item_id TEXT,
    body BLOB NOT NULL
);
CREATE INDEX events_by_thread ON events (thread_id);

-- What was spent stays when its thread is deleted.
CREATE TABLE calls (
    thread_id TEXT NOT NULL,
    turn_id TEXT NOT NULL,
    time REAL NOT NULL,
    provider TEXT NOT NULL,
    model TEXT NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL
);
CREATE INDEX calls_by_thread ON calls (thread_id);
