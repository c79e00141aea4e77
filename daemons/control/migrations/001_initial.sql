CREATE TABLE orgs (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    created REAL NOT NULL,
    -- What the inventory stated when it was last recorded, as a JSON list of lines.
    pinned TEXT NOT NULL DEFAULT '[]'
) STRICT;

CREATE TABLE members (
    id TEXT PRIMARY KEY,
    org_id TEXT NOT NULL REFERENCES orgs ON DELETE CASCADE,
    email TEXT NOT NULL,
    role TEXT NOT NULL,
    suspended INTEGER NOT NULL,
    created REAL NOT NULL,
    UNIQUE (org_id, email)
) STRICT;

-- A removed workspace keeps its row, and so its address and uids, until every daemon has let go of it.
CREATE TABLE workspaces (
    id TEXT PRIMARY KEY,
    org_id TEXT NOT NULL REFERENCES orgs ON DELETE CASCADE,
    name TEXT NOT NULL,
    owner_id TEXT REFERENCES members ON DELETE SET NULL,
    image TEXT NOT NULL,
    address_slot INTEGER NOT NULL,
    uid_slot INTEGER NOT NULL UNIQUE,
    state TEXT NOT NULL CHECK (state IN ('creating', 'running', 'stopped', 'removing', 'removed')),
    created REAL NOT NULL,
    UNIQUE (org_id, address_slot)
) STRICT;
CREATE UNIQUE INDEX workspace_names ON workspaces (name, org_id) WHERE state NOT IN ('removing', 'removed');

-- A scope is a member's or a workspace's id, or empty for the whole organisation.
CREATE TABLE settings (
    org_id TEXT NOT NULL REFERENCES orgs ON DELETE CASCADE,
    scope TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (org_id, scope, key)
) STRICT;

-- Port 0 stands for a rule that names none. `omit` takes one host out of the presets.
CREATE TABLE rules (
    org_id TEXT NOT NULL REFERENCES orgs ON DELETE CASCADE,
    host TEXT NOT NULL,
    port INTEGER NOT NULL,
    scope TEXT NOT NULL,
    effect TEXT NOT NULL CHECK (effect IN ('allow', 'deny', 'omit')),
    origin TEXT NOT NULL,
    expires REAL,
    PRIMARY KEY (org_id, host, port, scope, effect)
) STRICT;
CREATE INDEX rules_by_expiry ON rules (expires) WHERE expires IS NOT NULL;

CREATE TABLE presets (
    org_id TEXT NOT NULL REFERENCES orgs ON DELETE CASCADE,
    name TEXT NOT NULL,
    enabled INTEGER NOT NULL,
    PRIMARY KEY (org_id, name)
) STRICT;

-- Kept for good: a client may hold an address for ever, and must never reach another host by it.
CREATE TABLE service_addresses (
    org_id TEXT NOT NULL REFERENCES orgs ON DELETE CASCADE,
    host TEXT NOT NULL,
    slot INTEGER NOT NULL,
    PRIMARY KEY (org_id, host),
    UNIQUE (org_id, slot)
) STRICT;

-- The approvals inbox. `subject` is what is asked for, in the words of its kind: for `egress`, a host pattern.
CREATE TABLE requests (
    id TEXT PRIMARY KEY,
    org_id TEXT NOT NULL REFERENCES orgs ON DELETE CASCADE,
    kind TEXT NOT NULL,
    workspace_id TEXT NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    requester_id TEXT,
    subject TEXT NOT NULL,
    summary TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('pending', 'allowed', 'denied', 'closed')),
    created REAL NOT NULL,
    decided REAL,
    decided_by TEXT,
    announced INTEGER NOT NULL
) STRICT;
CREATE UNIQUE INDEX one_pending_request ON requests (workspace_id, kind, subject) WHERE state = 'pending';
CREATE INDEX requests_by_workspace ON requests (workspace_id, subject);

-- Events of changes that did not wait for the record, written in the same transaction as the change.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    event BLOB NOT NULL
) STRICT;
