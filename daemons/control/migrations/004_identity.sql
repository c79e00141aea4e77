-- Who can sign in. An account has one membership at most, so no organisation's admin can reach into another
-- through a shared address. Only an operator's may have none.
CREATE TABLE accounts (
    id TEXT PRIMARY KEY DEFAULT ('acc_' || lower(hex(randomblob(10)))),
    email TEXT NOT NULL,
    member_id TEXT UNIQUE REFERENCES members ON DELETE SET NULL,
    operator INTEGER NOT NULL DEFAULT 0,
    -- The separate right to enter other people's workspaces.
    enters INTEGER NOT NULL DEFAULT 0,
    password_hash TEXT,
    totp_secret TEXT,
    -- The last time step whose code was used.
    totp_step INTEGER NOT NULL DEFAULT 0,
    -- The provider's issuer and subject, once single sign-on has been used.
    sso_subject TEXT
) STRICT;
CREATE INDEX accounts_by_email ON accounts (email);
INSERT INTO accounts (email, member_id) SELECT email, id FROM members;

CREATE TRIGGER give_account AFTER INSERT ON members BEGIN
    INSERT INTO accounts (email, member_id) VALUES (new.email, new.id);
END;

CREATE TRIGGER drop_account BEFORE DELETE ON members BEGIN
    DELETE FROM accounts WHERE member_id = old.id AND NOT operator;
END;

-- Sessions and tokens. Every `hash` below is the SHA-256 of a secret that is not stored.
CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    hash BLOB NOT NULL UNIQUE,
    account_id TEXT NOT NULL REFERENCES accounts ON DELETE CASCADE,
    kind TEXT NOT NULL CHECK (kind IN ('browser', 'cli', 'token', 'attach')),
    name TEXT NOT NULL,
    address TEXT NOT NULL,
    created REAL NOT NULL,
    expires REAL NOT NULL,
    scopes TEXT NOT NULL,
    -- An attach token opens one workspace, and ends with the sign-in that it came from.
    workspace_id TEXT REFERENCES workspaces ON DELETE CASCADE,
    parent_id TEXT REFERENCES sessions ON DELETE CASCADE
) STRICT;
CREATE INDEX sessions_by_account ON sessions (account_id);
CREATE INDEX sessions_by_expiry ON sessions (expires);
CREATE INDEX sessions_by_parent ON sessions (parent_id);

-- A browser's cookie at one editor's or preview's origin.
CREATE TABLE passes (
    hash BLOB PRIMARY KEY,
    session_id TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    label TEXT NOT NULL,
    UNIQUE (session_id, label)
) STRICT;

-- One-time links. With no account, it makes an operator. With no maker, root made it.
CREATE TABLE links (
    hash BLOB PRIMARY KEY,
    account_id TEXT UNIQUE REFERENCES accounts ON DELETE CASCADE,
    maker_id TEXT REFERENCES accounts ON DELETE CASCADE,
    expires REAL NOT NULL
) STRICT;

-- The browsers and addresses that an account has signed in from. Strangers' guesses do not slow these down.
CREATE TABLE devices (
    account_id TEXT NOT NULL REFERENCES accounts ON DELETE CASCADE,
    hash BLOB NOT NULL,
    used REAL NOT NULL,
    PRIMARY KEY (account_id, hash)
) STRICT;

CREATE TABLE shared_ports (
    workspace_id TEXT NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    port INTEGER NOT NULL,
    PRIMARY KEY (workspace_id, port)
) STRICT;

-- Attach is switched on only by someone who accepts its risk.
DELETE FROM settings WHERE key = 'attach.enabled' AND value = 'true';
