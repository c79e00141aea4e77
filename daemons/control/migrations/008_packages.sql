-- An empty registry or version is every one.
CREATE TABLE package_rules (
    org_id TEXT NOT NULL REFERENCES orgs ON DELETE CASCADE,
    kind TEXT NOT NULL CHECK (kind IN ('block', 'exempt')),
    registry TEXT NOT NULL,
    name TEXT NOT NULL,
    version TEXT NOT NULL,
    note TEXT NOT NULL,
    added_by TEXT NOT NULL,
    added REAL NOT NULL,
    PRIMARY KEY (org_id, kind, registry, name, version)
) STRICT;
