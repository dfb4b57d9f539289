-- Identity columns keep the source's numbers, and generated columns have the source's values on every target.
-- targets: postgres mysql
-- setup
CREATE TABLE items (
  id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  total numeric(9, 1) GENERATED ALWAYS AS (price * quantity) STORED,
  serial_number bigint GENERATED ALWAYS AS IDENTITY (START 500),
  price numeric(6, 2), quantity int, title text, body text,
  size int GENERATED ALWAYS AS (length(title) + length(body)) STORED,
  is_long boolean GENERATED ALWAYS AS (length(body) > 100) STORED
);
ALTER TABLE items ALTER body SET STORAGE EXTERNAL;
INSERT INTO items (price, quantity, title, body) VALUES (1.25, 3, 'a', repeat('x', 9000)), (2, NULL, 'b', 'short');
CREATE TABLE readings (celsius int, fahrenheit int GENERATED ALWAYS AS (celsius * 9 / 5 + 32) STORED);
ALTER TABLE readings REPLICA IDENTITY FULL;
INSERT INTO readings VALUES (0), (0), (100);
-- changes
INSERT INTO items (price, quantity, title, body) VALUES (9.99, 7, 'it''s', repeat('y', 9000)), (1, 1, 'gone', '');
UPDATE items SET quantity = 5, title = 'longer';
UPDATE items SET serial_number = DEFAULT WHERE id = 2;
UPDATE items SET id = DEFAULT WHERE id = 2;
DELETE FROM items WHERE id = 4;
INSERT INTO readings VALUES (37), (NULL);
UPDATE readings SET celsius = -40 WHERE celsius = 100;
DELETE FROM readings WHERE ctid = (SELECT ctid FROM readings WHERE celsius = 0 LIMIT 1);
