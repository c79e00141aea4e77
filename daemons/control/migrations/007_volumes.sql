CREATE TABLE sizes (
    org_id TEXT NOT NULL REFERENCES orgs ON DELETE CASCADE,
    name TEXT NOT NULL,
    cpus REAL NOT NULL,
    memory_bytes INTEGER NOT NULL,
    disk_bytes INTEGER NOT NULL,
    PRIMARY KEY (org_id, name)
) STRICT;

-- Copied from a size when it is chosen. A null, or no row, follows the inventory.
CREATE TABLE workspace_sizes (
    workspace_id TEXT PRIMARY KEY REFERENCES workspaces ON DELETE CASCADE,
    name TEXT NOT NULL,
    cpus REAL,
    memory_bytes INTEGER,
    disk_bytes INTEGER NOT NULL
) STRICT;

-- One that is not whole is being taken or removed. After a crash, either ends in its removal.
CREATE TABLE snapshots (
    id TEXT PRIMARY KEY,
    workspace_id TEXT NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    label TEXT NOT NULL COLLATE NOCASE,
    image TEXT NOT NULL,
    created REAL NOT NULL,
    automatic INTEGER NOT NULL,
    whole INTEGER NOT NULL,
    UNIQUE (workspace_id, label)
) STRICT;

-- A rollback, or with no source a move to another image, that is under way. The workspace starts only once it is done.
CREATE TABLE switches (
    workspace_id TEXT PRIMARY KEY REFERENCES workspaces ON DELETE CASCADE,
    keep_as TEXT NOT NULL,
    label TEXT NOT NULL,
    source TEXT,
    image TEXT NOT NULL
) STRICT;

-- While a removed workspace's volume is kept, so is its row, and with that its image and its uids.
CREATE TABLE kept_volumes (
    workspace_id TEXT PRIMARY KEY REFERENCES workspaces ON DELETE CASCADE,
    removed REAL NOT NULL,
    expires REAL NOT NULL
) STRICT;

-- Every image that some volume lies on.
CREATE VIEW held_images AS
    SELECT id AS workspace_id, image FROM workspaces
    UNION SELECT workspace_id, image FROM snapshots
    UNION SELECT workspace_id, image FROM switches;
