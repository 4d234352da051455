CREATE TABLE project (
    key TEXT PRIMARY KEY,
    value TEXT NOT NULL  -- JSON
);

CREATE TABLE readers (
    id INTEGER PRIMARY KEY,  -- from 1
    name TEXT NOT NULL UNIQUE,
    role TEXT NOT NULL,  -- reader or panel
    token TEXT NOT NULL UNIQUE,
    dropped TEXT  -- when they left the study
);

CREATE TABLE images (
    id INTEGER PRIMARY KEY,  -- from 0
    name TEXT NOT NULL UNIQUE,
    case_name TEXT NOT NULL,
    relative_path TEXT NOT NULL,  -- from this file's folder, and tried first
    absolute_path TEXT NOT NULL,
    width INTEGER NOT NULL,
    height INTEGER NOT NULL,
    mpp REAL,
    bounds_x INTEGER NOT NULL,
    bounds_y INTEGER NOT NULL,
    turned INTEGER NOT NULL DEFAULT 0  -- whether it is shown as its EXIF orientation says
);

CREATE TABLE fields (
    id INTEGER PRIMARY KEY,  -- from 0, in the order of a pass
    image INTEGER NOT NULL REFERENCES images,
    x INTEGER NOT NULL,
    y INTEGER NOT NULL,
    width INTEGER NOT NULL,
    height INTEGER NOT NULL
);
CREATE INDEX fields_by_image ON fields (image);

CREATE TABLE rounds (
    id INTEGER PRIMARY KEY,  -- 0 is the manual round, and each search is one more
    batch INTEGER,
    origin TEXT NOT NULL  -- JSON: where the cells came from
);

CREATE TABLE steps (
    id INTEGER PRIMARY KEY,
    round INTEGER NOT NULL REFERENCES rounds,
    stage TEXT NOT NULL,  -- screening, read, search, panel or consensus
    opened TEXT NOT NULL,
    closed TEXT,
    withdrawn TEXT,  -- when this stage or an earlier one was reopened. The step that replaces it copies its votes
    revealed INTEGER NOT NULL DEFAULT 0  -- whether the round's votes had been shown to the readers by then
);

-- A place at a step: a reader's id, or 0 for those who decide jointly.
CREATE TABLE seats (
    step INTEGER NOT NULL REFERENCES steps,
    seat INTEGER NOT NULL,
    total INTEGER NOT NULL,
    done INTEGER NOT NULL DEFAULT 0,
    found INTEGER NOT NULL DEFAULT 0,  -- standing votes for the first class
    stopped INTEGER NOT NULL DEFAULT 0,
    finished INTEGER NOT NULL DEFAULT 0,
    revision INTEGER NOT NULL DEFAULT 0,  -- counts the changes to marks, so that a second window can follow
    PRIMARY KEY (step, seat)
) WITHOUT ROWID;

CREATE TABLE cells (
    id INTEGER PRIMARY KEY,
    round INTEGER NOT NULL REFERENCES rounds,
    image INTEGER NOT NULL REFERENCES images,
    x REAL NOT NULL,
    y REAL NOT NULL,
    detector_score REAL,
    score REAL,  -- what the queue is ordered by
    batch INTEGER NOT NULL DEFAULT 0,
    -- With a label: agreed, single, panel, consensus or imported. A removed cell's mark went in a reopened screening.
    state TEXT NOT NULL DEFAULT 'open',
    label TEXT,  -- as the stages settled it, before any correction
    CHECK ((label IS NULL) = (state IN ('open', 'disputed', 'unseen', 'excluded', 'removed')))
);

CREATE TABLE queue (
    step INTEGER NOT NULL,
    seat INTEGER NOT NULL,
    position INTEGER NOT NULL,  -- from 0
    cell INTEGER NOT NULL REFERENCES cells,
    skipped INTEGER NOT NULL DEFAULT 0,  -- above 0 while the cell waits for an answer. The lowest comes back first
    PRIMARY KEY (step, seat, position),
    FOREIGN KEY (step, seat) REFERENCES seats
) WITHOUT ROWID;
CREATE INDEX queue_skipped ON queue (step, seat, skipped) WHERE skipped > 0;

CREATE TABLE actions (
    id INTEGER PRIMARY KEY,
    reader INTEGER NOT NULL REFERENCES readers,
    request TEXT NOT NULL,
    content TEXT NOT NULL,  -- JSON
    time TEXT NOT NULL,
    UNIQUE (reader, request)
);

CREATE TABLE marks (
    id INTEGER PRIMARY KEY,
    reader INTEGER NOT NULL REFERENCES readers,
    mark TEXT NOT NULL,  -- a later row of the same reader and mark supersedes this one
    pass INTEGER NOT NULL,  -- 0 if imported
    image INTEGER NOT NULL REFERENCES images,
    x REAL NOT NULL,
    y REAL NOT NULL,
    label TEXT,  -- NULL removes the mark
    time TEXT NOT NULL
);
CREATE INDEX marks_by_name ON marks (reader, mark);
CREATE INDEX marks_by_image ON marks (reader, image);

CREATE TABLE votes (
    id INTEGER PRIMARY KEY,
    cell INTEGER NOT NULL REFERENCES cells,
    step INTEGER NOT NULL REFERENCES steps,
    seat INTEGER NOT NULL,
    reader INTEGER NOT NULL REFERENCES readers,
    label TEXT,  -- NULL undoes the seat's vote, unless the reader cannot judge
    time TEXT NOT NULL,
    cannot_judge INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX votes_by_cell ON votes (cell, step, seat);

CREATE TABLE unjudged_fields (
    reader INTEGER NOT NULL REFERENCES readers,
    position INTEGER NOT NULL,  -- on the route of all passes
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
    class TEXT PRIMARY KEY,  -- empty for the task as a whole
    text TEXT NOT NULL
);

CREATE TABLE corrections (
    id INTEGER PRIMARY KEY,
    cell INTEGER NOT NULL REFERENCES cells,
    label TEXT,  -- NULL excludes the cell
    entered_by TEXT NOT NULL,
    time TEXT NOT NULL
);

-- The table whose labels are read again, in its own order. No route reads it.
CREATE TABLE source_rows (
    id INTEGER PRIMARY KEY,
    content TEXT NOT NULL,  -- JSON: every column
    relative_path TEXT,  -- of a patch, as in images
    cell INTEGER REFERENCES cells,  -- NULL if the row is not read
    given TEXT,
    read_as TEXT  -- suspect, control or patch
);

-- What the project's owner has changed.
CREATE TABLE history (
    id INTEGER PRIMARY KEY,
    round INTEGER NOT NULL REFERENCES rounds,
    event TEXT NOT NULL,  -- add-reader, drop-reader, reopen, correct or describe
    text TEXT NOT NULL,
    details TEXT NOT NULL,  -- JSON
    time TEXT NOT NULL
);

CREATE VIEW standing_marks AS SELECT * FROM marks AS m WHERE label IS NOT NULL AND NOT EXISTS (
    SELECT 1 FROM marks WHERE reader = m.reader AND mark = m.mark AND id > m.id
);
CREATE VIEW answers AS SELECT * FROM votes AS v WHERE (label IS NOT NULL OR cannot_judge) AND NOT EXISTS (
    SELECT 1 FROM votes WHERE cell = v.cell AND step = v.step AND seat = v.seat AND id > v.id
);
CREATE VIEW standing_votes AS SELECT * FROM answers WHERE label IS NOT NULL AND EXISTS (
    SELECT 1 FROM steps WHERE steps.id = step AND withdrawn IS NULL
);

CREATE TRIGGER actions_unchanged BEFORE UPDATE ON actions BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER actions_kept BEFORE DELETE ON actions BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER marks_unchanged BEFORE UPDATE ON marks BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER marks_kept BEFORE DELETE ON marks BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER votes_unchanged BEFORE UPDATE ON votes BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER votes_kept BEFORE DELETE ON votes BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER corrections_unchanged BEFORE UPDATE ON corrections BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER corrections_kept BEFORE DELETE ON corrections BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER history_unchanged BEFORE UPDATE ON history BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER history_kept BEFORE DELETE ON history BEGIN SELECT RAISE(ABORT, 'append only'); END;
