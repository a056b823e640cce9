CREATE TABLE IF NOT EXISTS steps (
    -- One row for each optimizer step.
    step                INTEGER PRIMARY KEY, -- from 1
    loss                REAL,                -- mean over the targets; NULL if not finite, or none
    lr                  REAL NOT NULL,
    grad_norm           REAL,                -- before clipping; NULL if not finite
    tokens              INTEGER NOT NULL,    -- on all ranks
    seconds             REAL NOT NULL,       -- since the step before, less validation and saving
    micro_batches       INTEGER NOT NULL,
    busiest_rank_tokens INTEGER NOT NULL,
    targets             INTEGER NOT NULL,
    accuracy            REAL,                -- the share of targets that were the likeliest token
    epoch               INTEGER NOT NULL,    -- from 1
    skipped             INTEGER NOT NULL     -- 1: not finite, so the weights were left alone
);

CREATE TABLE IF NOT EXISTS evals (
    -- One row for each pass over the validation data.
    step     INTEGER PRIMARY KEY, -- the weights are those after this step
    loss     REAL,                -- NULL if not finite
    accuracy REAL,
    tokens   INTEGER NOT NULL     -- the targets
);

CREATE TABLE IF NOT EXISTS profile (
    -- Filled by --profile: where the device's time went, summed over the profiled steps.
    operator TEXT PRIMARY KEY,
    calls    INTEGER NOT NULL,
    seconds  REAL NOT NULL,
    share    REAL NOT NULL, -- of all the operators' seconds, 0 to 1
    bytes    REAL NOT NULL, -- that the operator must move
    flops    REAL NOT NULL
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS source_evals (
    -- The rows of evals again, for each store. Weighted by tokens, the losses give that one.
    step   INTEGER NOT NULL,
    source TEXT NOT NULL,    -- the store's path, as it was given
    loss   REAL,             -- NULL if not finite
    tokens INTEGER NOT NULL, -- the targets
    PRIMARY KEY (step, source)
) WITHOUT ROWID;
