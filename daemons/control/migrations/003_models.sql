CREATE TABLE model_endpoints (
    org_id TEXT NOT NULL REFERENCES orgs ON DELETE CASCADE,
    name TEXT NOT NULL,
    url TEXT NOT NULL,
    priced_as TEXT,
    PRIMARY KEY (org_id, name)
) STRICT;

-- A workspace's key is made and removed with it. It works only on that workspace's own listener.
CREATE TABLE model_keys (
    workspace_id TEXT PRIMARY KEY REFERENCES workspaces ON DELETE CASCADE,
    random TEXT NOT NULL DEFAULT (lower(hex(randomblob(16))))
) STRICT;
INSERT INTO model_keys (workspace_id) SELECT id FROM workspaces;

CREATE TRIGGER give_model_key AFTER INSERT ON workspaces BEGIN
    INSERT INTO model_keys (workspace_id) VALUES (new.id);
END;

CREATE TRIGGER drop_workspace_settings AFTER DELETE ON workspaces BEGIN
    DELETE FROM settings WHERE org_id = old.org_id AND scope = old.id;
END;
