-- As git shows it. Empty until someone gives one.
ALTER TABLE members ADD COLUMN name TEXT NOT NULL DEFAULT '';

-- The hosts whose GitHub App's key is with hostd.
CREATE TABLE github_apps (
    host TEXT PRIMARY KEY,
    app_id INTEGER NOT NULL
) STRICT;

-- A repository owner belongs to one organisation. `github_id` is null on a token-based host.
CREATE TABLE git_bindings (
    id TEXT PRIMARY KEY,
    org_id TEXT NOT NULL REFERENCES orgs ON DELETE CASCADE,
    host TEXT NOT NULL,
    owner TEXT NOT NULL,
    github_id INTEGER,
    UNIQUE (host, owner)
) STRICT;

-- With no member, a grant is for everyone in the binding's organisation.
CREATE TABLE git_grants (
    binding_id TEXT NOT NULL REFERENCES git_bindings ON DELETE CASCADE,
    name TEXT NOT NULL,
    member_id TEXT REFERENCES members ON DELETE CASCADE,
    write INTEGER NOT NULL,
    rewrite INTEGER NOT NULL,
    workflows INTEGER NOT NULL
) STRICT;
CREATE UNIQUE INDEX one_git_grant ON git_grants (binding_id, name, coalesce(member_id, ''));

-- `name` is a pattern, or for a command its name.
CREATE TABLE gate_rules (
    org_id TEXT NOT NULL REFERENCES orgs ON DELETE CASCADE,
    kind TEXT NOT NULL CHECK (kind IN ('branch', 'path', 'unscanned', 'command')),
    name TEXT NOT NULL,
    command TEXT,
    seconds REAL,
    PRIMARY KEY (org_id, kind, name)
) STRICT;

-- What the approver of a push is shown. The row goes when the push has landed, and the approval with it.
CREATE TABLE held_pushes (
    request_id TEXT PRIMARY KEY REFERENCES requests ON DELETE CASCADE,
    detail TEXT NOT NULL
) STRICT;
