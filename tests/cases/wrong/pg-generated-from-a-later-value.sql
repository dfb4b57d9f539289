-- A generated value is that of its own change, also where the large value that it needs has changed again since.
-- targets: postgres mysql
-- setup
CREATE TABLE essays (id int PRIMARY KEY, title text, body text, size int GENERATED ALWAYS AS (length(title) + length(body)) STORED);
ALTER TABLE essays ALTER body SET STORAGE EXTERNAL;
INSERT INTO essays VALUES (1, 'a', repeat('x', 9000)), (2, 'b', repeat('x', 9000));
-- changes
UPDATE essays SET title = 'longer';
UPDATE essays SET body = repeat('y', 12000) WHERE id = 1;
UPDATE essays SET id = 3 WHERE id = 2;
