-- Imported and built images. One with a `name` is the whole organisation's, one with a `recipe` is a dev container's
-- cached build, and one with neither only waits for its last volume to go. A row outlives its organisation for as
-- long as it takes to remove the files.
CREATE TABLE images (
    digest TEXT PRIMARY KEY,
    org_id TEXT NOT NULL,
    name TEXT,
    recipe TEXT,
    source TEXT NOT NULL,
    creator TEXT NOT NULL,
    creator_id TEXT,
    by_admin INTEGER NOT NULL,
    user TEXT NOT NULL,
    origin BLOB NOT NULL,
    size INTEGER NOT NULL,
    created REAL NOT NULL,
    used REAL NOT NULL,
    UNIQUE (org_id, name),
    UNIQUE (org_id, recipe)
) STRICT;

-- Long steps. Each has a log, in a file named by its id.
CREATE TABLE jobs (
    id TEXT PRIMARY KEY,
    org_id TEXT NOT NULL REFERENCES orgs ON DELETE CASCADE,
    kind TEXT NOT NULL CHECK (kind IN ('import', 'build', 'setup', 'start')),
    subject TEXT NOT NULL,
    workspace_id TEXT REFERENCES workspaces ON DELETE CASCADE,
    actor TEXT NOT NULL,
    actor_id TEXT,
    started REAL NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('running', 'done', 'failed')),
    problem TEXT
) STRICT;
CREATE INDEX jobs_by_workspace ON jobs (workspace_id);

-- What a workspace was created from, and what its dev container came to. Both are JSON.
CREATE TABLE setups (
    workspace_id TEXT PRIMARY KEY REFERENCES workspaces ON DELETE CASCADE,
    wish BLOB NOT NULL,
    applied BLOB NOT NULL
) STRICT;

CREATE TABLE templates (
    org_id TEXT NOT NULL REFERENCES orgs ON DELETE CASCADE,
    name TEXT NOT NULL,
    description TEXT NOT NULL,
    image_name TEXT,
    wish BLOB NOT NULL,
    PRIMARY KEY (org_id, name)
) STRICT;

CREATE TABLE dotfiles (
    member_id TEXT PRIMARY KEY REFERENCES members ON DELETE CASCADE,
    repository TEXT NOT NULL,
    command TEXT NOT NULL
) STRICT;
