-- An application's schema with every kind of object that a cut-over carries.
ALTER DATABASE COLLATE utf8mb4_unicode_ci;
CREATE TABLE films (
  id int(6) unsigned ZEROFILL AUTO_INCREMENT PRIMARY KEY,
  title varchar(80) NOT NULL COMMENT 'It''s on the box, \\ and all',
  code char(4) CHARACTER SET latin1 COLLATE latin1_bin,
  rating enum('G', 'PG', 'R') DEFAULT 'G',
  minutes int DEFAULT (30 * 3),
  hours decimal(5, 2) AS (minutes / 60) VIRTUAL,
  plot text,
  added datetime(6) DEFAULT (CURRENT_TIMESTAMP(6)),
  changed timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP,
  UNIQUE KEY one_title (title),
  KEY longest_first (minutes DESC),
  KEY by_plot (plot(20)),
  FULLTEXT KEY words (plot),
  CONSTRAINT lasts CHECK (minutes > 0)
) COMMENT 'All we have';
CREATE TABLE rentals (
  id int AUTO_INCREMENT PRIMARY KEY,
  film int(6) unsigned ZEROFILL NOT NULL,
  CONSTRAINT rented FOREIGN KEY (film) REFERENCES films (id) ON DELETE CASCADE
);
CREATE TABLE payments (id int AUTO_INCREMENT, paid date NOT NULL, amount decimal(6, 2), PRIMARY KEY (id, paid))
  PARTITION BY RANGE (year(paid)) (PARTITION early VALUES LESS THAN (2025), PARTITION late VALUES LESS THAN MAXVALUE);
CREATE TABLE log (what varchar(80));

CREATE FUNCTION slug(title varchar(80)) RETURNS varchar(80) DETERMINISTIC RETURN lower(replace(title, ' ', '-'));
CREATE PROCEDURE retire(film int) BEGIN DELETE FROM films WHERE id = film; INSERT INTO log VALUES ('retired; für immer'); END;
CREATE TRIGGER noted AFTER INSERT ON films FOR EACH ROW INSERT INTO log VALUES (NEW.title);
CREATE VIEW titles AS SELECT id, slug(title) AS slug FROM films;
CREATE VIEW first_title AS SELECT min(slug) AS slug FROM titles;
CREATE EVENT tidy ON SCHEDULE EVERY 1 DAY STARTS '2035-01-01 00:00:00' DO DELETE FROM log;

INSERT INTO films (title, plot) VALUES ('Night Train', 'a journey'), ('Größe', 'a measure'), ('Gone', '');
DELETE FROM films WHERE title = 'Gone';
INSERT INTO rentals (film) VALUES (1);
INSERT INTO payments (paid, amount) VALUES ('2024-05-01', 2.50), ('2025-05-01', 3.25);
