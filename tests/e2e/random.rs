//! Random tables, values, transactions and DDL on a real source, into both kinds of target at once.
//! `STRAIT_TEST_SEED` chooses another run.

use crate::{ENGINES, source_on};
use fastrand::Rng;
use strait_test_support::{Engine, Session, Stack, World, assert_same_schema};

/// A type, literals of it, and the types that it may become.
type Type = (&'static str, &'static [&'static str], &'static [&'static str]);

const WORDS: &[&str] = &["''", "'a'", "'A'", "'a b'", "'it''s'", "'é€'", "'%_\"'"];
const SMALL: &[&str] = &["0", "1", "-1", "100", "-128"];

const MYSQL_TYPES: &[Type] = &[
    ("tinyint", SMALL, &["int", "decimal(9,2)", "varchar(40)"]),
    ("int", &["0", "7", "-2147483648", "2147483647"], &["bigint", "double", "text"]),
    ("bigint", &["0", "-9223372036854775808", "4294967296"], &["varchar(40)"]),
    ("bigint unsigned", &["0", "18446744073709551615"], &["text"]),
    ("decimal(9,2)", &["0", "-0.05", "1234567.89"], &["decimal(12,1)", "bigint"]),
    ("decimal(12,1)", &["0.5", "-99.9"], &["double"]),
    ("float", &["0.1", "-1.5e10", "16777216"], &["double"]),
    ("double", &["0.1", "1e-300", "0.30000000000000004"], &[]),
    ("char(5)", WORDS, &["varchar(40)"]),
    ("varchar(9) character set latin1", WORDS, &["varchar(40)", "text"]),
    ("varchar(40)", &["'x '", "'🌊'", "'\\\\'", "'line\\nbreak'"], &["text"]),
    ("text", WORDS, &[]),
    ("binary(3)", &["''", "'ab'", "0x000100"], &["blob"]),
    ("blob", &["''", "0x00ff27"], &[]),
    ("bit(9)", &["b'0'", "b'100000001'"], &["int"]),
    ("date", &["'1000-01-01'", "'2024-02-29'"], &["datetime(3)"]),
    ("datetime(3)", &["'9999-12-31 23:59:59.999'", "'1969-12-31 23:59:59.5'"], &["varchar(40)"]),
    ("time(1)", &["'-00:00:00.5'", "'837:00:00'", "'12:00:00'"], &[]),
    ("year", &["1901", "2155"], &["int"]),
    ("enum('1','b,c')", &["'1'", "'b,c'"], &["enum('new','b,c','1')", "text"]),
    ("enum('new','b,c','1')", &["'new'", "'1'"], &[]),
    ("set('p','q')", &["''", "'p,q'"], &["varchar(40)"]),
    ("json", &["'{\"a\": [1, 2.5]}'", "'null'"], &[]),
];

const POSTGRES_TYPES: &[Type] = &[
    ("smallint", SMALL, &["int", "numeric(9,2)", "text"]),
    ("int", &["0", "7", "'-2147483648'"], &["bigint", "float8", "varchar(40)"]),
    ("bigint", &["0", "'-9223372036854775808'"], &["numeric", "text"]),
    ("numeric(9,2)", &["0", "-0.05", "1234567.89"], &["numeric(12,1)", "bigint"]),
    ("numeric(12,1)", &["0.5", "-99.9"], &["numeric"]),
    ("numeric", &["1e20", "0.000001"], &[]),
    ("real", &["0.1", "-1.5e10"], &["float8"]),
    ("float8", &["0.1", "1e-300"], &[]),
    ("boolean", &["true", "false"], &["int", "text"]),
    ("char(5)", WORDS, &["varchar(40)"]),
    ("varchar(40)", &["'x '", "'🌊'", "'\\'", "E'line\\nbreak'"], &["text"]),
    ("text", WORDS, &[]),
    ("bytea", &["''", "'\\x00ff27'"], &[]),
    ("date", &["'1000-01-01'", "'2024-02-29'"], &["timestamp"]),
    ("timestamp", &["'9999-12-31 23:59:59.999'", "'1969-12-31 23:59:59.5'"], &["timestamptz", "date"]),
    ("timestamptz", &["'2020-01-01 00:00+05:45'", "now()"], &[]),
    ("time", &["'00:00:00.5'", "'23:59:59'"], &[]),
    ("uuid", &["'00000000-0000-4000-8000-00000000000a'", "gen_random_uuid()"], &["text"]),
    ("int[]", &["'{}'", "'{1,NULL}'"], &[]),
    ("jsonb", &["'{\"a\": [1, 2.5]}'", "'null'"], &[]),
];

struct Table {
    name: String,
    /// Besides `id`.
    columns: Vec<(String, &'static Type)>,
}

struct Application {
    random: Rng,
    session: Session,
    is_mysql: bool,
    types: &'static [Type],
    tables: Vec<Table>,
    names_used: usize,
    /// The rows and the DDL statements that the source has taken.
    done: (usize, usize),
}

impl Application {
    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.random.usize(..items.len())]
    }

    fn name(&mut self, prefix: &str) -> String {
        self.names_used += 1;
        format!("{prefix}{}", self.names_used)
    }

    /// The source may refuse it, as for a duplicate key.
    fn attempt(&mut self, sql: &str) -> bool {
        let outcome = self.session.try_rows(sql);
        eprintln!("{sql}; {}", outcome.as_ref().err().map(|error| format!("-- {error}")).unwrap_or_default());
        outcome.is_ok()
    }

    fn ddl(&mut self, sql: &str) -> bool {
        let is_done = self.attempt(sql);
        self.done.1 += usize::from(is_done);
        is_done
    }

    fn column(&mut self) -> ((String, &'static Type), String) {
        let name = self.name("c");
        let ty = &self.types[self.random.usize(..self.types.len())];
        let is_large = self.is_mysql && ["text", "blob", "json"].contains(&ty.0);
        let default = if is_large { format!("({})", self.pick(ty.1)) } else { self.pick(ty.1).into() };
        let options = [String::new(), format!("DEFAULT {default}"), format!("NOT NULL DEFAULT {default}")];
        ((name.clone(), ty), format!("{name} {} {}", ty.0, options[self.random.usize(..3)]))
    }

    fn create(&mut self) {
        let (columns, lines): (Vec<_>, Vec<_>) = (0..self.random.usize(1..7)).map(|_| self.column()).unzip();
        let name = self.name("t");
        let key = self.pick(&["PRIMARY KEY", "PRIMARY KEY", "NOT NULL"]);
        let identity = if self.is_mysql || key == "PRIMARY KEY" {
            String::new()
        } else {
            format!("; ALTER TABLE {name} REPLICA IDENTITY FULL")
        };
        if self.ddl(&format!("CREATE TABLE {name} (id int {key}, {}){identity}", lines.join(", "))) {
            self.tables.push(Table { name, columns });
        }
    }

    fn write(&mut self) {
        let at = self.random.usize(..self.tables.len());
        let table = self.tables[at].name.clone();
        let columns = self.tables[at].columns.clone();
        let id = self.random.u8(..12);
        let mut value = |(name, ty): &(String, &Type)| {
            self.random.bool().then(|| (name.clone(), if self.random.u8(..8) == 0 { "NULL" } else { self.pick(ty.1) }))
        };
        let values: Vec<_> = columns.iter().filter_map(&mut value).collect();
        let list = |item: &dyn Fn(&(String, &str)) -> String| {
            values.iter().map(|pair| format!(", {}", item(pair))).collect::<String>()
        };
        let sql = match self.random.u8(..8) {
            0 => format!("DELETE FROM {table} WHERE id = {id}"),
            1 => format!("UPDATE {table} SET id = id + 12 WHERE id = {id}"),
            2 | 3 => format!(
                "UPDATE {table} SET id = id{} WHERE id >= {id}",
                list(&|(name, value)| format!("{name} = {value}"))
            ),
            _ => format!(
                "INSERT INTO {table} (id{}) VALUES ({id}{})",
                list(&|pair| pair.0.clone()),
                list(&|pair| pair.1.into())
            ),
        };
        self.session.run("SAVEPOINT attempt");
        if !self.attempt(&sql) || self.random.u8(..10) == 0 {
            self.attempt("ROLLBACK TO attempt");
        } else {
            self.done.0 += 1;
        }
    }

    fn alter(&mut self) {
        let at = self.random.usize(..self.tables.len());
        let table = self.tables[at].name.clone();
        let count = self.tables[at].columns.len();
        let place = self.random.usize(..count);
        let other = self.random.usize(..count);
        let (column, ty) = self.tables[at].columns[place].clone();
        let (second, _) = self.tables[at].columns[other].clone();
        let alter = format!("ALTER TABLE {table}");
        let is_mysql = self.is_mysql;
        match self.random.u8(..14) {
            0..=2 => {
                let (new, line) = self.column();
                let position = if is_mysql { self.pick(&["", "FIRST", "AFTER id"]) } else { "" };
                let is_done = self.ddl(&format!("{alter} ADD COLUMN {line} {position}"));
                self.tables[at].columns.extend(is_done.then_some(new));
            }
            3 if count > 1 && self.ddl(&format!("{alter} DROP COLUMN {column}")) => {
                drop(self.tables[at].columns.remove(place))
            }
            4 => {
                let name = self.name("c");
                if self.ddl(&format!("{alter} RENAME COLUMN {column} TO {name}")) {
                    self.tables[at].columns[place].0 = name;
                }
            }
            5 if place != other => {
                let sql = match is_mysql {
                    true => format!("{alter} RENAME COLUMN {column} TO {second}, RENAME COLUMN {second} TO {column}"),
                    false => format!(
                        "{alter} RENAME {column} TO x; {alter} RENAME {second} TO {column}; {alter} RENAME x TO {second}"
                    ),
                };
                if self.ddl(&sql) {
                    (self.tables[at].columns[place].0, self.tables[at].columns[other].0) = (second, column);
                }
            }
            6 | 7 if !ty.2.is_empty() => {
                let new = self.pick(ty.2);
                let position = self.pick(&["", "FIRST"]);
                let sql = match is_mysql {
                    true => format!("{alter} MODIFY {column} {new} {position}"),
                    false => {
                        format!("{alter} ALTER {column} DROP DEFAULT, ALTER {column} TYPE {new} USING {column}::{new}")
                    }
                };
                if self.ddl(&sql) {
                    self.tables[at].columns[place].1 = self.types.iter().find(|ty| ty.0 == new).unwrap();
                }
            }
            8 => {
                let name = self.name("i");
                let unique = self.pick(&["", "UNIQUE"]);
                self.ddl(&format!("CREATE {unique} INDEX {name} ON {table} ({column}, id)"));
            }
            9 => {
                let name = self.name("t");
                if self.ddl(&format!("{alter} RENAME TO {name}")) {
                    self.tables[at].name = name;
                }
            }
            10 if self.tables.len() > 2 && self.ddl(&format!("DROP TABLE {table}")) => drop(self.tables.remove(at)),
            11 if self.random.bool() => drop(self.ddl(&format!("TRUNCATE {table}"))),
            12 => self.create(),
            _ => {
                let default = self.pick(ty.1);
                self.ddl(&format!("{alter} ALTER {column} SET DEFAULT {default}"));
            }
        }
    }

    fn work(&mut self, transactions: usize) {
        for _ in 0..transactions {
            if self.random.u8(..3) == 0 {
                self.alter();
            }
            self.attempt("BEGIN");
            (0..self.random.usize(1..8)).for_each(|_| self.write());
            let end = self.pick(&["COMMIT", "COMMIT", "COMMIT", "COMMIT", "ROLLBACK"]);
            self.attempt(end);
        }
    }
}

pub fn run(world: &World, seed: u64) {
    let stack = &world.source.stack;
    let is_mysql = world.source.engine == Engine::MySql;
    let seed = std::env::var("STRAIT_TEST_SEED").map_or(seed, |seed| seed.parse().unwrap());
    let random = Rng::with_seed(seed);
    let session = world.source.session();
    let types = if is_mysql { MYSQL_TYPES } else { POSTGRES_TYPES };
    let mut application = Application { random, session, is_mysql, types, tables: vec![], names_used: 0, done: (0, 0) };
    while application.tables.len() < 3 {
        application.create();
    }
    application.work(10);
    let targets = ENGINES.map(|engine| world.target_on(stack, engine));
    let targets = [&targets[0], &targets[1]];
    let mut strait = world.replicated(&targets);
    for round in 0..4 {
        if round % 2 == 0 {
            application.work(30);
        }
        // It is killed wherever it has come to, or meets the whole round as a backlog.
        strait.kill();
        if round % 2 == 1 {
            application.work(30);
        }
        strait = world.replicate(&targets);
        strait.await_log("capturing");
        world.wait();
        targets.iter().for_each(|target| assert_same_schema(&world.source, target));
    }
    assert!(application.done.0 > 200 && application.done.1 > 25, "the source took only {:?}", application.done);
}

#[test]
fn from_mysql() {
    run(&source_on(Engine::MySql, &Stack::shared(), ""), 1);
}

#[test]
fn from_postgres() {
    run(&source_on(Engine::Postgres, &Stack::shared(), ""), 1);
}

#[test]
fn from_postgres_with_no_event_trigger() {
    let mut world = source_on(Engine::Postgres, &Stack::shared(), "");
    world.source.give_to_plain_owner();
    run(&world, 2);
}
