CREATE TABLE computers (
    id TEXT PRIMARY KEY,
    org_id TEXT NOT NULL REFERENCES orgs ON DELETE CASCADE,
    short_name TEXT NOT NULL,
    owner_id TEXT NOT NULL REFERENCES members ON DELETE CASCADE,
    public_key BLOB NOT NULL,
    system TEXT NOT NULL,
    version TEXT NOT NULL,
    created REAL NOT NULL,
    last_contact REAL NOT NULL,
    -- How many challenges it has answered. Each is made for one value of this, and so works once.
    proofs INTEGER NOT NULL,
    -- The spool that it last reported from, and the last of that spool's reports that has been dealt with.
    spool TEXT NOT NULL,
    last_report INTEGER NOT NULL,
    UNIQUE (org_id, short_name)
) STRICT;

-- A code ends with the session that made it. With none, root made it.
CREATE TABLE computer_codes (
    hash BLOB PRIMARY KEY,
    member_id TEXT NOT NULL REFERENCES members ON DELETE CASCADE,
    session_id TEXT REFERENCES sessions ON DELETE CASCADE,
    expires REAL NOT NULL
) STRICT;

-- A request's `workspace_id` may now be a computer's, so triggers take the place of its foreign key.
CREATE TABLE old_requests AS SELECT * FROM requests;
CREATE TABLE old_held_pushes AS SELECT * FROM held_pushes;
DROP TABLE requests;
CREATE TABLE requests (
    id TEXT PRIMARY KEY,
    org_id TEXT NOT NULL REFERENCES orgs ON DELETE CASCADE,
    kind TEXT NOT NULL,
    workspace_id TEXT NOT NULL,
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
INSERT INTO requests SELECT * FROM old_requests;
INSERT INTO held_pushes SELECT * FROM old_held_pushes;
DROP TABLE old_requests;
DROP TABLE old_held_pushes;

CREATE TRIGGER drop_workspace_requests AFTER DELETE ON workspaces BEGIN
    DELETE FROM requests WHERE workspace_id = old.id;
END;

CREATE TRIGGER drop_computer_requests AFTER DELETE ON computers BEGIN
    DELETE FROM requests WHERE workspace_id = old.id;
END;
