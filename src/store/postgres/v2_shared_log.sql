-- The shared audit log, which only PostgreSQL has.

-- `records` holds each chain's records after `pruned_seq`, up to `seq`.
CREATE TABLE shared_chains (
    instance   TEXT COLLATE "C" PRIMARY KEY,
    machine    TEXT NOT NULL,
    signer     TEXT NOT NULL DEFAULT '', -- the public key in its checkpoints
    seq        BIGINT NOT NULL DEFAULT 0,
    hash       TEXT NOT NULL DEFAULT '',
    pruned_seq BIGINT NOT NULL,
    bytes      BIGINT NOT NULL DEFAULT 0,
    complete   BIGINT NOT NULL DEFAULT 0, -- 1 if its writer has gone, and its disk has no more
    updated    BIGINT NOT NULL
);

-- `time` and `terms` follow from `line`, and `egret audit verify` checks that they do.
CREATE TABLE records (
    time     BIGINT NOT NULL,   -- microseconds since 1970, on the writer's clock
    seq      BIGINT NOT NULL,
    instance TEXT COLLATE "C" NOT NULL,
    terms    BIGINT[] NOT NULL, -- hashes of the values by which the record can be found
    line     BYTEA NOT NULL,    -- as in the segment, without the line feed
    PRIMARY KEY (instance, seq)
);
CREATE INDEX records_by_time ON records (time);
CREATE INDEX records_by_term ON records USING gin (terms);
