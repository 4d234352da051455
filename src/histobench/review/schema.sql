CREATE TABLE project (
    key TEXT PRIMARY KEY,
    value TEXT NOT NULL  -- JSON
);

CREATE TABLE readers (
    id INTEGER PRIMARY KEY,  -- from 1
    name TEXT NOT NULL UNIQUE,
    role TEXT NOT NULL,  -- reader or panel
    token TEXT NOT NULL UNIQUE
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
    bounds_y INTEGER NOT NULL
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
    closed TEXT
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
    state TEXT NOT NULL DEFAULT 'open',  -- open, disputed, unseen; or settled: agreed, panel, consensus, imported
    label TEXT,
    CHECK ((label IS NULL) = (state IN ('open', 'disputed', 'unseen')))
);

CREATE TABLE queue (
    step INTEGER NOT NULL,
    seat INTEGER NOT NULL,
    position INTEGER NOT NULL,  -- from 0
    cell INTEGER NOT NULL REFERENCES cells,
    PRIMARY KEY (step, seat, position),
    FOREIGN KEY (step, seat) REFERENCES seats
) WITHOUT ROWID;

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
    label TEXT,  -- NULL undoes the seat's vote
    time TEXT NOT NULL
);
CREATE INDEX votes_by_cell ON votes (cell, step, seat);

CREATE VIEW standing_marks AS SELECT * FROM marks AS m WHERE label IS NOT NULL AND NOT EXISTS (
    SELECT 1 FROM marks WHERE reader = m.reader AND mark = m.mark AND id > m.id
);
CREATE VIEW standing_votes AS SELECT * FROM votes AS v WHERE label IS NOT NULL AND NOT EXISTS (
    SELECT 1 FROM votes WHERE cell = v.cell AND step = v.step AND seat = v.seat AND id > v.id
);

CREATE TRIGGER actions_unchanged BEFORE UPDATE ON actions BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER actions_kept BEFORE DELETE ON actions BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER marks_unchanged BEFORE UPDATE ON marks BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER marks_kept BEFORE DELETE ON marks BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER votes_unchanged BEFORE UPDATE ON votes BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER votes_kept BEFORE DELETE ON votes BEGIN SELECT RAISE(ABORT, 'append only'); END;
