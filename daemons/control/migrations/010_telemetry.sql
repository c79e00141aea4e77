-- No batch is kept: only each day's sums, and apart from them the last day on which each id was seen.
CREATE TABLE telemetry_counts (
    org_id TEXT NOT NULL REFERENCES orgs ON DELETE CASCADE,
    day TEXT NOT NULL,
    part TEXT NOT NULL,
    name TEXT NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (org_id, day, part, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE telemetry_installs (
    org_id TEXT NOT NULL REFERENCES orgs ON DELETE CASCADE,
    install_id TEXT NOT NULL,
    day TEXT NOT NULL,
    PRIMARY KEY (org_id, install_id)
) STRICT, WITHOUT ROWID;
