-- A type changes that a column holds only through an array, a domain or another composite type.
-- targets: mysql
-- setup
CREATE TYPE shade AS ENUM ('dark', 'pale');
CREATE TYPE spot AS (x int, shade shade);
CREATE TYPE extent AS (width int, height int);
CREATE DOMAIN extents AS extent[];
CREATE TABLE spots (id int PRIMARY KEY, spot spot);
CREATE TABLE sheets (id int PRIMARY KEY, sizes extents);
INSERT INTO spots VALUES (1, (1, 'dark'));
INSERT INTO sheets VALUES (1, ARRAY[(2, 3)::extent]);
-- changes
ALTER TYPE shade RENAME VALUE 'dark' TO 'deep';
ALTER TYPE extent DROP ATTRIBUTE width;
