-- `settings` is JSON. The client's secret is with hostd.
CREATE TABLE sso_providers (
    org_id TEXT PRIMARY KEY REFERENCES orgs ON DELETE CASCADE,
    settings TEXT NOT NULL
) STRICT;
