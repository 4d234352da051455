-- A review project of schema version 1, on synthetic images.
PRAGMA application_id = 1212314230;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE actions (
    id INTEGER PRIMARY KEY,
    reader INTEGER NOT NULL REFERENCES readers,
    request TEXT NOT NULL,
    content TEXT NOT NULL,  -- JSON
    time TEXT NOT NULL,
    UNIQUE (reader, request)
);
INSERT INTO "actions" VALUES(1,1,'r1','{"step": 1, "action": "mark", "mark": "m0", "image": 0, "x": 220.0, "y": 20.0, "label": "mitosis"}','2026-12-25T20:44:06.740+00:00');
INSERT INTO "actions" VALUES(2,1,'r2','{"step": 1, "action": "mark", "mark": "m0", "image": 0, "x": 220.0, "y": 20.0, "label": null}','2026-12-25T20:44:06.795+00:00');
INSERT INTO "actions" VALUES(3,1,'r4','{"step": 1, "action": "mark", "mark": "m3", "image": 0, "x": 20.0, "y": 20.0, "label": "mitosis"}','2026-12-25T20:44:06.849+00:00');
INSERT INTO "actions" VALUES(4,1,'r6','{"step": 1, "action": "mark", "mark": "m5", "image": 0, "x": 60.0, "y": 20.0, "label": "mitosis"}','2026-12-25T20:44:06.906+00:00');
INSERT INTO "actions" VALUES(5,1,'r8','{"step": 1, "action": "mark", "mark": "m7", "image": 0, "x": 100.0, "y": 20.0, "label": "hard-negative"}','2026-12-25T20:44:06.961+00:00');
INSERT INTO "actions" VALUES(6,1,'r9','{"step": 1, "action": "seen", "position": 0}','2026-12-25T20:44:07.022+00:00');
INSERT INTO "actions" VALUES(7,1,'r10','{"step": 1, "action": "seen", "position": 1}','2026-12-25T20:44:07.047+00:00');
INSERT INTO "actions" VALUES(8,1,'r11','{"step": 1, "action": "seen", "position": 2}','2026-12-25T20:44:07.081+00:00');
INSERT INTO "actions" VALUES(9,1,'r12','{"step": 1, "action": "seen", "position": 3}','2026-12-25T20:44:07.121+00:00');
INSERT INTO "actions" VALUES(10,1,'r13','{"step": 1, "action": "finish"}','2026-12-25T20:44:07.167+00:00');
INSERT INTO "actions" VALUES(11,2,'r14','{"step": 2, "action": "vote", "position": 0, "label": "hard-negative"}','2026-12-25T20:44:07.262+00:00');
INSERT INTO "actions" VALUES(12,2,'r15','{"step": 2, "action": "undo", "position": 0}','2026-12-25T20:44:07.306+00:00');
INSERT INTO "actions" VALUES(13,2,'r16','{"step": 2, "action": "vote", "position": 0, "label": "mitosis"}','2026-12-25T20:44:07.375+00:00');
INSERT INTO "actions" VALUES(14,2,'r17','{"step": 2, "action": "vote", "position": 1, "label": "hard-negative"}','2026-12-25T20:44:07.441+00:00');
INSERT INTO "actions" VALUES(15,2,'r18','{"step": 2, "action": "vote", "position": 2, "label": "hard-negative"}','2026-12-25T20:44:07.497+00:00');
INSERT INTO "actions" VALUES(16,2,'r19','{"step": 2, "action": "finish"}','2026-12-25T20:44:07.543+00:00');
INSERT INTO "actions" VALUES(17,1,'r20','{"step": 3, "action": "vote", "position": 0, "label": "mitosis"}','2026-12-25T20:44:07.617+00:00');
INSERT INTO "actions" VALUES(18,1,'r21','{"step": 3, "action": "finish"}','2026-12-25T20:44:07.651+00:00');
INSERT INTO "actions" VALUES(19,1,'r22','{"step": 4, "action": "vote", "position": 0, "label": "mitosis"}','2026-12-25T20:44:07.826+00:00');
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
INSERT INTO "cells" VALUES(1,0,0,20.0,20.0,NULL,NULL,0,'agreed','mitosis');
INSERT INTO "cells" VALUES(2,0,0,60.0,20.0,NULL,NULL,0,'consensus','mitosis');
INSERT INTO "cells" VALUES(3,0,0,100.0,20.0,NULL,NULL,0,'agreed','hard-negative');
INSERT INTO "cells" VALUES(4,1,1,20.0,20.0,0.9,0.9,0,'open',NULL);
INSERT INTO "cells" VALUES(5,1,1,60.0,20.0,0.4,0.4,1,'open',NULL);
CREATE TABLE fields (
    id INTEGER PRIMARY KEY,  -- from 0, in the order of a pass
    image INTEGER NOT NULL REFERENCES images,
    x INTEGER NOT NULL,
    y INTEGER NOT NULL,
    width INTEGER NOT NULL,
    height INTEGER NOT NULL
);
INSERT INTO "fields" VALUES(0,0,0,0,256,192);
INSERT INTO "fields" VALUES(1,0,0,64,256,192);
INSERT INTO "fields" VALUES(2,1,0,0,256,192);
INSERT INTO "fields" VALUES(3,1,0,64,256,192);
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
INSERT INTO "images" VALUES(0,'a.png','A','images/a.png','/images/a.png',256,256,0.25,0,0);
INSERT INTO "images" VALUES(1,'b.png','B','images/b.png','/images/b.png',256,256,0.5,0,0);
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
INSERT INTO "marks" VALUES(1,1,'m0',1,0,220.0,20.0,'mitosis','2026-12-25T20:44:06.740+00:00');
INSERT INTO "marks" VALUES(2,1,'m0',1,0,220.0,20.0,NULL,'2026-12-25T20:44:06.794+00:00');
INSERT INTO "marks" VALUES(3,1,'m3',1,0,20.0,20.0,'mitosis','2026-12-25T20:44:06.849+00:00');
INSERT INTO "marks" VALUES(4,1,'m5',1,0,60.0,20.0,'mitosis','2026-12-25T20:44:06.905+00:00');
INSERT INTO "marks" VALUES(5,1,'m7',1,0,100.0,20.0,'hard-negative','2026-12-25T20:44:06.961+00:00');
CREATE TABLE project (
    key TEXT PRIMARY KEY,
    value TEXT NOT NULL  -- JSON
);
INSERT INTO "project" VALUES('id','"c4b0eca6e8c849b3bbdd6b3cf0c26f7c"');
INSERT INTO "project" VALUES('name','"stored"');
INSERT INTO "project" VALUES('protocol','"blinded"');
INSERT INTO "project" VALUES('classes','["mitosis", "hard-negative"]');
INSERT INTO "project" VALUES('passes','1');
INSERT INTO "project" VALUES('field_px','256');
INSERT INTO "project" VALUES('overlap_px','64');
INSERT INTO "project" VALUES('crop_px','32');
INSERT INTO "project" VALUES('radius','10.0');
INSERT INTO "project" VALUES('radius_unit','"px"');
INSERT INTO "project" VALUES('seed','0');
CREATE TABLE queue (
    step INTEGER NOT NULL,
    seat INTEGER NOT NULL,
    position INTEGER NOT NULL,  -- from 0
    cell INTEGER NOT NULL REFERENCES cells,
    PRIMARY KEY (step, seat, position),
    FOREIGN KEY (step, seat) REFERENCES seats
) WITHOUT ROWID;
INSERT INTO "queue" VALUES(2,2,0,1);
INSERT INTO "queue" VALUES(2,2,1,3);
INSERT INTO "queue" VALUES(2,2,2,2);
INSERT INTO "queue" VALUES(3,0,0,2);
INSERT INTO "queue" VALUES(4,1,0,4);
INSERT INTO "queue" VALUES(4,1,1,5);
INSERT INTO "queue" VALUES(4,2,0,4);
INSERT INTO "queue" VALUES(4,2,1,5);
CREATE TABLE readers (
    id INTEGER PRIMARY KEY,  -- from 1
    name TEXT NOT NULL UNIQUE,
    role TEXT NOT NULL,  -- reader or panel
    token TEXT NOT NULL UNIQUE
);
INSERT INTO "readers" VALUES(1,'reader-a','reader','aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa');
INSERT INTO "readers" VALUES(2,'reader-b','reader','bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb');
CREATE TABLE rounds (
    id INTEGER PRIMARY KEY,  -- 0 is the manual round, and each search is one more
    batch INTEGER,
    origin TEXT NOT NULL  -- JSON: where the cells came from
);
INSERT INTO "rounds" VALUES(0,NULL,'{}');
INSERT INTO "rounds" VALUES(1,1,'{"source": "labels", "threshold": null, "rescored": false}');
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
INSERT INTO "seats" VALUES(1,1,4,4,0,0,1);
INSERT INTO "seats" VALUES(2,2,3,3,1,0,1);
INSERT INTO "seats" VALUES(3,0,1,1,1,0,1);
INSERT INTO "seats" VALUES(4,1,2,1,1,0,0);
INSERT INTO "seats" VALUES(4,2,2,0,0,0,0);
CREATE TABLE steps (
    id INTEGER PRIMARY KEY,
    round INTEGER NOT NULL REFERENCES rounds,
    stage TEXT NOT NULL,  -- screening, read, search, panel or consensus
    opened TEXT NOT NULL,
    closed TEXT
);
INSERT INTO "steps" VALUES(1,0,'screening','2026-12-25T20:44:06.569+00:00','2026-12-25T20:44:07.156+00:00');
INSERT INTO "steps" VALUES(2,0,'read','2026-12-25T20:44:07.166+00:00','2026-12-25T20:44:07.542+00:00');
INSERT INTO "steps" VALUES(3,0,'consensus','2026-12-25T20:44:07.543+00:00','2026-12-25T20:44:07.651+00:00');
INSERT INTO "steps" VALUES(4,1,'search','2026-12-25T20:44:07.750+00:00',NULL);
CREATE TABLE votes (
    id INTEGER PRIMARY KEY,
    cell INTEGER NOT NULL REFERENCES cells,
    step INTEGER NOT NULL REFERENCES steps,
    seat INTEGER NOT NULL,
    reader INTEGER NOT NULL REFERENCES readers,
    label TEXT,  -- NULL undoes the seat's vote
    time TEXT NOT NULL
);
INSERT INTO "votes" VALUES(1,1,1,1,1,'mitosis','2026-12-25T20:44:06.849+00:00');
INSERT INTO "votes" VALUES(2,2,1,1,1,'mitosis','2026-12-25T20:44:06.905+00:00');
INSERT INTO "votes" VALUES(3,3,1,1,1,'hard-negative','2026-12-25T20:44:06.961+00:00');
INSERT INTO "votes" VALUES(4,1,2,2,2,'hard-negative','2026-12-25T20:44:07.262+00:00');
INSERT INTO "votes" VALUES(5,1,2,2,2,NULL,'2026-12-25T20:44:07.305+00:00');
INSERT INTO "votes" VALUES(6,1,2,2,2,'mitosis','2026-12-25T20:44:07.375+00:00');
INSERT INTO "votes" VALUES(7,3,2,2,2,'hard-negative','2026-12-25T20:44:07.441+00:00');
INSERT INTO "votes" VALUES(8,2,2,2,2,'hard-negative','2026-12-25T20:44:07.497+00:00');
INSERT INTO "votes" VALUES(9,2,3,0,1,'mitosis','2026-12-25T20:44:07.617+00:00');
INSERT INTO "votes" VALUES(10,4,4,1,1,'mitosis','2026-12-25T20:44:07.825+00:00');
CREATE INDEX fields_by_image ON fields (image);
CREATE INDEX marks_by_name ON marks (reader, mark);
CREATE INDEX marks_by_image ON marks (reader, image);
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
COMMIT;
