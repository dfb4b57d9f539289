-- A cascade comes back to its own table through another.
-- targets: postgres mysql
-- setup
CREATE TABLE teams (id int PRIMARY KEY, captain int);
CREATE TABLE players (id int PRIMARY KEY, team int, FOREIGN KEY (team) REFERENCES teams (id) ON DELETE CASCADE);
ALTER TABLE teams ADD FOREIGN KEY (captain) REFERENCES players (id) ON DELETE CASCADE;
INSERT INTO teams VALUES (1, NULL), (2, NULL), (3, NULL);
INSERT INTO players VALUES (1, 1), (2, 2), (3, 3);
UPDATE teams SET captain = 1 WHERE id = 2;
-- changes
DELETE FROM teams WHERE id = 1;
