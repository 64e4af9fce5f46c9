-- The requests that share an approval are numbered from 1, in order of arrival.

-- The last request that `approvals list` has shown.
ALTER TABLE approvals ADD listed INTEGER NOT NULL DEFAULT 0;
-- The last request that was approved while later requests stayed pending.
ALTER TABLE approvals ADD passed INTEGER NOT NULL DEFAULT 0;
-- The last request before the latest time at which none was held. No decision covers those requests.
ALTER TABLE approvals ADD lapsed INTEGER NOT NULL DEFAULT 0;
-- The number of requests that are known to be no longer held.
ALTER TABLE approvals ADD ended INTEGER NOT NULL DEFAULT 0;

-- The window that was written before the one in `start`. It is the later of the two if a clock has
-- been set back. A start of -1 means that there is none.
ALTER TABLE usage ADD other_start INTEGER NOT NULL DEFAULT -1;
ALTER TABLE usage ADD other_up INTEGER NOT NULL DEFAULT 0;
ALTER TABLE usage ADD other_down INTEGER NOT NULL DEFAULT 0;

-- The change log, from which a proxy learns what to read again. Revisions are consecutive, and
-- become visible in order. An entry is deleted 10,000 revisions later, unless its kind is
-- 'revocation', 'suspension' or 'restore'.
CREATE TABLE changes (
    revision INTEGER PRIMARY KEY,
    stamp    INTEGER NOT NULL DEFAULT 0, -- random, so that two histories of one store differ
    kind     TEXT NOT NULL,
    agent    TEXT NOT NULL DEFAULT '',
    subject  TEXT NOT NULL DEFAULT ''    -- a digest if the kind is 'token', and otherwise an id
) STRICT;
INSERT INTO changes (revision, kind, agent, subject)
SELECT row_number() OVER (ORDER BY since), kind, agent, subject FROM (
    SELECT 0 AS since, 'start' AS kind, '' AS agent, '' AS subject
    UNION ALL SELECT revoked, 'revocation', agent, id FROM tokens WHERE revoked IS NOT NULL
    UNION ALL SELECT since, 'suspension', agent, '' FROM suspensions
) AS earlier;

-- The number of rows in `tokens` under each root. Triggers keep it up to date.
CREATE TABLE sub_agent_counts (
    agent TEXT NOT NULL,
    root  TEXT NOT NULL,
    n     INTEGER NOT NULL,
    PRIMARY KEY (agent, root)
) STRICT;
INSERT INTO sub_agent_counts
SELECT agent, root, count(*) FROM tokens WHERE root IS NOT NULL GROUP BY agent, root;

DROP INDEX tokens_by_root;
CREATE INDEX tokens_by_root ON tokens (agent, root, expires) WHERE root IS NOT NULL;
CREATE INDEX changes_by_agent ON changes (agent, revision);
CREATE INDEX tokens_with_tools ON tokens (agent) WHERE tools IS NOT NULL;
CREATE INDEX grants_by_agent ON grants (agent);
CREATE INDEX approvals_by_agent ON approvals (agent);
CREATE INDEX approvals_by_expiry ON approvals (expires);

-- For a sub-agent, a JSON list of the services whose keys it was given.
ALTER TABLE tokens ADD services TEXT NOT NULL DEFAULT '[]';

-- 0 until a proxy has taken on sending the `suspend` event of `proxy.notify`.
ALTER TABLE suspensions ADD notified INTEGER NOT NULL DEFAULT 1;

-- A JSON object. A sub-agent's row also has the labels that it inherits.
ALTER TABLE tokens ADD labels TEXT NOT NULL DEFAULT '{}';

-- Where a chain is written, and when its writer last reported. After `lapses`, the writer allows
-- nothing unless it reports again. Format 1 knew none of these.
ALTER TABLE chains ADD machine TEXT NOT NULL DEFAULT '';
ALTER TABLE chains ADD seen INTEGER;
ALTER TABLE chains ADD lapses INTEGER;

-- The launches of `egret run`.
CREATE TABLE runs (
    id            TEXT PRIMARY KEY,
    digest        TEXT NOT NULL UNIQUE, -- of the launch's token, which is the root of its sub-agents
    agent         TEXT NOT NULL,
    session       TEXT,
    labels        TEXT NOT NULL,
    launched_by   TEXT NOT NULL,
    host          TEXT NOT NULL,
    instance      TEXT NOT NULL,
    program       TEXT,
    workdir       TEXT NOT NULL,
    started       INTEGER NOT NULL,
    ended         INTEGER,
    status        INTEGER,
    stopped_by    TEXT,
    changed_files TEXT NOT NULL DEFAULT '{}'
) STRICT;
CREATE INDEX runs_by_start ON runs (started);

-- The parent's agent, for a token that it obtained under `actsFor`.
ALTER TABLE tokens ADD actor TEXT;
CREATE INDEX sub_agent_counts_by_root ON sub_agent_counts (root);

CREATE TABLE api_keys (
    id      TEXT PRIMARY KEY,
    digest  TEXT NOT NULL UNIQUE, -- SHA-256 of the key, in hex
    name    TEXT NOT NULL,
    role    TEXT NOT NULL,
    agents  TEXT NOT NULL,        -- a JSON list of globs
    created INTEGER NOT NULL,
    revoked INTEGER
) STRICT;

-- For a token that the API minted: the key's id, and a JSON object with the job's own list and limits.
ALTER TABLE tokens ADD api_key TEXT;
ALTER TABLE tokens ADD job TEXT NOT NULL DEFAULT '{}';
CREATE INDEX tokens_by_api_key ON tokens (api_key) WHERE api_key IS NOT NULL;
CREATE INDEX minted_tokens_by_expiry ON tokens (expires) WHERE api_key IS NOT NULL;
ALTER TABLE approvals ADD labels TEXT NOT NULL DEFAULT '{}';

-- Like `usage`, with a token's id in `agent`.
CREATE TABLE job_usage (
    agent TEXT NOT NULL, length INTEGER NOT NULL, start INTEGER NOT NULL, up INTEGER NOT NULL, down INTEGER NOT NULL,
    other_start INTEGER NOT NULL DEFAULT -1, other_up INTEGER NOT NULL DEFAULT 0, other_down INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (agent, length)
) STRICT;
