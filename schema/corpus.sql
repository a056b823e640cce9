CREATE TABLE sources (
    -- The files that were read, in order, from 1. A member of an archive is "archive/member".
    id INTEGER PRIMARY KEY,
    path TEXT NOT NULL
);

CREATE TABLE validation_sources (
    -- The sources that are a data set's validation split. pm-pack holds their documents out.
    source_id INTEGER PRIMARY KEY REFERENCES sources
);

CREATE TABLE documents (
    -- Tokenized records in the order of the input, with ids from 1 and no gaps.
    id INTEGER PRIMARY KEY,
    source_id INTEGER NOT NULL REFERENCES sources,
    line INTEGER NOT NULL,      -- where the record starts, from 1; in Parquet and Arrow, its row
    length INTEGER NOT NULL,    -- tokens, the start and end tokens among them; at least 1
    masked INTEGER NOT NULL,    -- 1 if some of its tokens are not to be predicted
    -- XXH3-128 of the ids as little-endian uint32. For a masked document its seed is the XXH3-64
    -- of the mask, one byte a token. It is the document's checksum and its identity.
    hash_high INTEGER NOT NULL,
    hash_low INTEGER NOT NULL
);

CREATE TABLE token_blocks (
    -- All documents' tokens end to end in id order. A block may end inside a document.
    id INTEGER PRIMARY KEY,
    tokens BLOB NOT NULL,       -- little-endian; 2 bytes each up to 65,536 ids, else 4
    mask BLOB                   -- a bit a token, 1 to predict it; NULL if all are 1
);

CREATE TABLE rejects (
    -- The records that `--on-error skip` left out.
    source_id INTEGER NOT NULL REFERENCES sources,
    line INTEGER NOT NULL,
    reason TEXT NOT NULL
);

CREATE TABLE passed_over (
    -- Files in a folder or an archive that were not taken for data.
    path TEXT NOT NULL,
    reason TEXT NOT NULL
);
