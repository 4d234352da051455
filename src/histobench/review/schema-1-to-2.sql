-- Turns a project of schema version 1 into one of version 2. Never change it: a later version gets a file of its own.
ALTER TABLE images ADD COLUMN turned INTEGER NOT NULL DEFAULT 0;
ALTER TABLE readers ADD COLUMN dropped TEXT;
ALTER TABLE steps ADD COLUMN withdrawn TEXT;
ALTER TABLE steps ADD COLUMN revealed INTEGER NOT NULL DEFAULT 0;
ALTER TABLE seats ADD COLUMN revision INTEGER NOT NULL DEFAULT 0;
ALTER TABLE queue ADD COLUMN skipped INTEGER NOT NULL DEFAULT 0;
ALTER TABLE votes ADD COLUMN cannot_judge INTEGER NOT NULL DEFAULT 0;
CREATE INDEX queue_skipped ON queue (step, seat, skipped) WHERE skipped > 0;

-- SQLite cannot change a CHECK, so this table is made anew.
CREATE TABLE new_cells (
    id INTEGER PRIMARY KEY,
    round INTEGER NOT NULL REFERENCES rounds,
    image INTEGER NOT NULL REFERENCES images,
    x REAL NOT NULL,
    y REAL NOT NULL,
    detector_score REAL,
    score REAL,
    batch INTEGER NOT NULL DEFAULT 0,
  
    state TEXT NOT NULL DEFAULT 'open',
    label TEXT,
    CHECK ((label IS NULL) = (state IN ('open', 'disputed', 'unseen', 'excluded', 'removed')))
);
INSERT INTO new_cells SELECT * FROM cells;
DROP TABLE cells;
ALTER TABLE new_cells RENAME TO cells;

CREATE TABLE unjudged_fields (
    reader INTEGER NOT NULL REFERENCES readers,
    position INTEGER NOT NULL,
    PRIMARY KEY (reader, position)
) WITHOUT ROWID;

CREATE TABLE hot_spots (
    image INTEGER PRIMARY KEY REFERENCES images,
    x REAL NOT NULL,
    y REAL NOT NULL,
    side_px REAL NOT NULL,
    area_mm2 REAL NOT NULL,
    detected INTEGER NOT NULL
);

CREATE TABLE instructions (
    class TEXT PRIMARY KEY,
    text TEXT NOT NULL
);

CREATE TABLE corrections (
    id INTEGER PRIMARY KEY,
    cell INTEGER NOT NULL REFERENCES cells,
    label TEXT,
    entered_by TEXT NOT NULL,
    time TEXT NOT NULL
);

CREATE TABLE source_rows (
    id INTEGER PRIMARY KEY,
    content TEXT NOT NULL,
    relative_path TEXT,
    cell INTEGER REFERENCES cells,
    given TEXT,
    read_as TEXT
);

CREATE TABLE history (
    id INTEGER PRIMARY KEY,
    round INTEGER NOT NULL REFERENCES rounds,
    event TEXT NOT NULL,
    text TEXT NOT NULL,
    details TEXT NOT NULL,
    time TEXT NOT NULL
);

DROP VIEW standing_votes;
CREATE VIEW answers AS SELECT * FROM votes AS v WHERE (label IS NOT NULL OR cannot_judge) AND NOT EXISTS (
    SELECT 1 FROM votes WHERE cell = v.cell AND step = v.step AND seat = v.seat AND id > v.id
);
CREATE VIEW standing_votes AS SELECT * FROM answers WHERE label IS NOT NULL AND EXISTS (
    SELECT 1 FROM steps WHERE steps.id = step AND withdrawn IS NULL
);

CREATE TRIGGER corrections_unchanged BEFORE UPDATE ON corrections BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER corrections_kept BEFORE DELETE ON corrections BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER history_unchanged BEFORE UPDATE ON history BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER history_kept BEFORE DELETE ON history BEGIN SELECT RAISE(ABORT, 'append only'); END;

PRAGMA user_version = 2;
